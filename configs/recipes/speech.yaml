# Minimum word error rate training on Kaldi-style lists. See docs/recipes.md.
format: kaldi
metric: wer
