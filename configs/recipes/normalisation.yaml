# Choose the most probable normalisation of a message (Zhang et al. 2013).
# scripts/recipes/normalisation.py runs it on public data.
metric: wer
method: perceptron  # Or likelihood
