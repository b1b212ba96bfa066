"""What moves the weights. `fit.py` is the entry point; the methods only propose models."""
