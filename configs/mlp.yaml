# A small network on top of the linear weights. It reranks, but cannot go into moses.ini.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/mlp

scorer: mlp  # Kept only if it beats the linear scorer in cross-validation
hidden: 16
