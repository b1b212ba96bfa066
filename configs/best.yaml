# The best reranker that needs no pretrained model and no labels. See docs/training.md.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/best

source: example/dev.de  # For weights by kind of input; apply then needs the source too
search: true            # A decoder's lists are searched only on request
