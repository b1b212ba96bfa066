# MIRA with a bound on the spread of scores (Eidelman et al. 2013). Strong on sparse features.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/relative-margin

method: relative-margin
spread: 1  # B: how far the hope row may stand above the worst
epochs: 20
# penalty: 100  # 1 / C, the cap on the margin step. Cross-validated if not set.
# spread_rate: 0.01  # D, the cap on the spread step; C if not set
