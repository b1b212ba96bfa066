"""What moves the weights. `fit.py` runs the methods, which only propose models."""
