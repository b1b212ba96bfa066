"""The inner loops of training on the CPU, compiled by Numba."""
