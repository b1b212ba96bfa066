# Choose the most probable normalisation of a message (Zhang et al. 2013). See docs/recipes.md.
metric: wer
method: perceptron  # Or likelihood
