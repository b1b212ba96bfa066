"""One file for each method, with its own options."""
