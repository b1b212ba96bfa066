"""Moses's translation features, recomputed from several corpora's counts."""
