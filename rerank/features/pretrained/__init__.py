"""Columns from Hugging Face models. Only `column` may be imported without the `lm` extra."""
