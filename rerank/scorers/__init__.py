"""From features to scores: the saved model, and the torch modules that training moves."""
