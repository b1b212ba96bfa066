"""Bytes to `Lists` and weights, and back. One file for each format; none imports torch."""
