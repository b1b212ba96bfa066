# The best reranker with pretrained models, for German to English. It needs `pip install ".[lm]"`.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/best-lm

source: example/dev.de
feature:
  - ngrams
  - lm:openai-community/gpt2,merge=3,vocabulary=8192
  # Flan-T5 was trained on public translation data, which may overlap your test set.
  - "forward:google/flan-t5-base,prompt=Translate German to English:,merge=3,vocabulary=8192"
