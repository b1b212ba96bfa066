"""Judged lists on disk, in shards that are mapped into memory one at a time."""
