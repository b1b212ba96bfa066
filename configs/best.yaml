# The best reranker that needs no pretrained model and no labels. See docs/features.md.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/best

source: example/dev.de  # apply needs the source too
clusters: auto          # Weights for each kind of input
feature: ngrams         # A weight for each word and word pair of the output
