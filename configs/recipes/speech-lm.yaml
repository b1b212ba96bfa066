# The same with a language model. It needs `pip install ".[lm]"`.
format: kaldi
metric: wer
feature: [length, "lm:openai-community/gpt2"]
