# The best reranker with a pretrained language model. It needs `pip install ".[lm]"`.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/best-lm

source: example/dev.de
clusters: auto
feature:
  - ngrams
  - lm:openai-community/gpt2  # For English; any causal language model will do
