# Minimum word error rate training on Kaldi-style lists.
# scripts/recipes/speech.py runs it on public data.
format: kaldi
metric: wer
