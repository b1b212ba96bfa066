# Pairwise ranking optimisation (Hopkins and May 2011).
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/pro

method: pro
fit_length: true  # Correct the short output that sentence-level BLEU causes
seeds: 1          # More than one averages their weights, and reports the spread
# penalty: 100  # L2 strength. Cross-validated if not set.
