"""The loop around a live decoder."""
