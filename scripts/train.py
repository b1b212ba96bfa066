"""`python scripts/train.py --config FILE [flags]` is the same as `rerank train`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # This checkout, installed or not
    from rerank.cli.main import run

    run(["train", *sys.argv[1:]])
