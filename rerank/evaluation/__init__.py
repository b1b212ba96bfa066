"""Scores of the first-best, of models and of the oracle, and how they are shown."""
