# The best reranker with pretrained models, for German to English. It needs `pip install ".[lm]"`.
# Flan-T5 was trained on public translation data, which may overlap your test set.
nbest: example/dev.nbest.gz
ref: example/dev.en
init: example/moses.ini
out: ../runs/best-lm

source: example/dev.de
feature:
  # For every row, cheaply:
  - ngrams
  - lm:openai-community/gpt2,merge=3,vocabulary=8192
  - "forward:google/flan-t5-base,prompt=Translate German to English:,merge=3,vocabulary=8192"
  # For the four rows that those rank best, exactly:
  - lm:openai-community/gpt2,top=4
  - "forward:google/flan-t5-base,prompt=Translate German to English:,top=4"
