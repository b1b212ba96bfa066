"""Composing a text from the parts of a list's rows."""
