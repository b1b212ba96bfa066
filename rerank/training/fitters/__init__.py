"""How each kind of scorer is trained: one file or folder for each."""
