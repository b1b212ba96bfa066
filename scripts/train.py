"""`python scripts/train.py --config FILE [flags]` is the same as `rerank train`."""

import sys

from rerank.cli.main import run

if __name__ == "__main__":
    run(["train", *sys.argv[1:]])
