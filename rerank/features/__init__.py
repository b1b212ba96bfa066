"""Features that are computed for existing lists."""
