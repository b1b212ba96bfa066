# python scripts/train.py --config configs/example.yaml
# Every flag is also a key here, and flags override keys. Paths are relative to this file.
nbest: example/dev.nbest.gz  # One file, or a list of files to pool
ref: example/dev.en          # One file, or a list for several references
init: example/moses.ini      # Optional start weights
out: ../runs/example
