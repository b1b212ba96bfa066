"""Measure rerank beside its peers, and write one part of docs/results.md.

That page says what DATA and MOSES hold. Run nothing else meanwhile.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import page, runner
from benchmarks.harness import ROOT, Bench

PARTS = {  # Modules of benchmarks/, in the page's order
    "main": ("compose", "fusion", "server", "first_run", "mbr", "rouge"),
    "pretrained": ("best_lm", "cross_encoder"),
    "gpu": ("gpu",),
}


def main() -> None:
    options = _options()
    with TemporaryDirectory() as scratch:
        bench = Bench(
            data=options.data or Path(),
            moses=options.moses or Path(),
            work=Path(scratch),
            repeats=options.repeats,
            device=options.device,
            size=options.size,
            earlier=options.earlier,
            kept=options.work or Path(scratch),
        )
        modules = [f"benchmarks.{name}" for name in PARTS[options.part]]
        chosen = [f"benchmarks.{name}" for name in options.only]
        failed = run_part(options.part, modules, chosen, bench, options.page)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}")


def run_part(
    part: str, modules: Sequence[str], chosen: Sequence[str], bench: Bench, path: Path | None
) -> list[str]:
    """Run the chosen sections, or else those without a result. Returns those that failed."""
    due = chosen or [module for module in modules if not runner.saved(module, bench)]
    failed = [module for module in due if not runner.measure(module, bench)]
    results = {module: runner.saved(module, bench) for module in modules}
    missing = [module for module, result in results.items() if not result]
    if path and not (chosen and missing):
        page.write_part(path, part, [result for result in results.values() if result])
        print(f"Wrote {path}", file=sys.stderr)
    return failed


def _options() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("part", choices=PARTS)
    add("--data", type=path)
    add("--moses", type=path, help="a checkout of mosesdecoder, with its programs in bin/")
    add("--earlier", type=path, help="a checkout of an earlier commit of rerank, to compare with")
    add("--work", type=path, help="keeps each section's result, so that a stopped run resumes")
    add("--only", nargs="+", default=[], metavar="SECTION", help="run these, even if they have run")
    add("--page", type=path, help="the page to write; docs/results.md at full size")
    add("--repeats", type=int, default=3, help="times are medians of this many runs")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--size", type=float, default=1, help="below 1, shrinks the work, to check the script")
    options = parser.parse_args()
    if unknown := set(options.only) - set(PARTS[options.part]):
        parser.error(f"{min(unknown)} is not among {', '.join(PARTS[options.part])}")
    if options.part != "gpu" and not options.data:
        parser.error(f"{options.part} needs --data")
    if options.size == 1 and not options.page and (options.work or not options.only):
        options.page = ROOT / "docs/results.md"
    return options


if __name__ == "__main__":
    main()
