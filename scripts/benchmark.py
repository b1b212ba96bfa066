"""Measure rerank beside Moses's programs, as whole processes, and print Markdown tables.

python scripts/benchmark.py --data DATA --moses MOSES [--only SECTION...]

DATA holds `deen/`, `librispeech/` and `moses-regression/`. MOSES is a checkout of mosesdecoder with
its programs in `bin/`. docs/benchmark.md describes both. Run nothing else meanwhile.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    breadth,
    candidates,
    domains,
    encoders,
    features,
    main_job,
    methods,
    metrics,
    scale,
    tuning,
)
from benchmarks.harness import Bench

SECTIONS = {
    "main": main_job.run,
    "methods": methods.compare,
    "sparse": methods.sparse,
    "claims": methods.claims,
    "domains": domains.run,
    "corpus-weights": domains.corpus_weights,
    "features": features.ablation,
    "speech": features.speech,
    "encoder-speech": encoders.speech,
    "encoder-search": encoders.search,
    "feature-speed": features.speed,
    "agreement": candidates.agreement,
    "tables": candidates.tables,
    "metrics": metrics.run,
    "large": scale.large,
    "awkward": scale.awkward,
    "breadth": breadth.jobs,
    "formats": breadth.formats,
    "online": tuning.online,
    "tuning": tuning.loops,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--moses", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument(
        "--repeats", type=int, default=3, help="times are medians of this many runs"
    )
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    options = parser.parse_args()
    with TemporaryDirectory() as work:
        bench = Bench(
            options.data.resolve(),
            options.moses.resolve(),
            Path(work),
            options.repeats,
            options.device,
        )
        for section in options.only:
            SECTIONS[section](bench)


if __name__ == "__main__":
    main()
