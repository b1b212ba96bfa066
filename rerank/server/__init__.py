"""A `Ranker` behind HTTP."""
