"""Weights for each domain: finding domains, fitting their weights, and corpus weights."""
