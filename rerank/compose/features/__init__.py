"""The features of a place's alternatives."""
