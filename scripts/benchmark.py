"""Measure rerank beside Moses's programs, as whole processes, and print Markdown tables.

python scripts/benchmark.py --data DATA --moses MOSES [--only SECTION...]
python scripts/benchmark.py --only gpu

DATA holds `deen/`, `librispeech/` and `moses-regression/`. MOSES is a checkout of mosesdecoder with
its programs in `bin/`. docs/benchmark.md describes both. Run nothing else meanwhile.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    answers,
    breadth,
    candidates,
    chance,
    confidence,
    domains,
    encoders,
    features,
    gpu,
    main_job,
    methods,
    metrics,
    ranking,
    rouge,
    scale,
    suite,
    tuning,
)
from benchmarks.harness import Bench

SECTIONS = {
    "main": main_job.run,
    "suite": suite.run,
    "chance": chance.run,
    "answers": answers.run,
    "confidence": confidence.confidence,
    "rouge": rouge.run,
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
    "ranking": ranking.run,
    "large": scale.large,
    "awkward": scale.awkward,
    "breadth": breadth.jobs,
    "formats": breadth.formats,
    "online": tuning.online,
    "tuning": tuning.loops,
    "gpu": gpu.run,
}
WITHOUT_MOSES = {
    "suite",
    "chance",
    "answers",
    "confidence",
    "rouge",
    "agreement",
    "tables",
    "ranking",
    "gpu",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path)
    parser.add_argument("--moses", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument(
        "--repeats", type=int, default=3, help="times are medians of this many runs"
    )
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument("--size", type=float, default=1, help="scales the gpu section's inputs")
    options = parser.parse_args()
    if set(options.only) - {"gpu"} and not options.data:
        parser.error("every section but gpu needs --data")
    if set(options.only) - WITHOUT_MOSES and not options.moses:
        parser.error(f"every section but {', '.join(sorted(WITHOUT_MOSES))} needs --moses")
    with TemporaryDirectory() as work:
        bench = Bench(
            (options.data or Path()).resolve(),
            (options.moses or Path()).resolve(),
            Path(work),
            options.repeats,
            options.device,
            options.size,
        )
        for section in options.only:
            SECTIONS[section](bench)


if __name__ == "__main__":
    main()
