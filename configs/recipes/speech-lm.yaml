# The same with language models. It needs `pip install ".[lm]"`.
format: kaldi
metric: wer
# Transcripts have no punctuation, so a full stop closes each. LibriSpeech is read from public
# books, which these models may have seen.
feature:
  - length
  - lm:openai-community/gpt2,end=.
  - lm:HuggingFaceTB/SmolLM2-135M,end=.
