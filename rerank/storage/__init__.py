"""Judged lists on disk, and lists from wherever a caller has them."""
