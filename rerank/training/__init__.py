"""From judged lists to a model. `fit.py` is the entry point; `selection.py` makes the choices."""
