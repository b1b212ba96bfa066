"""The README's first command with nothing compiled, and after `rerank compile`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import RERANK, ROOT, Bench, execute, table

TITLE = "First runs"
_FILES = {"nbest": "dev.nbest.gz", "ref": "dev.en", "init": "moses.ini"}


def run(bench: Bench) -> Iterator[str]:
    def seconds(cache: Path, *arguments: object) -> float:
        return execute("env", f"NUMBA_CACHE_DIR={cache}", *RERANK, *arguments).seconds

    def train(cache: Path) -> float:
        inputs = (f"--{flag}={ROOT / 'configs/example' / name}" for flag, name in _FILES.items())
        return seconds(cache, "train", *inputs, "--out", bench.folder("model"))

    rounds = []
    for _ in range(bench.repeats):
        cache = bench.folder("kernels")
        importing = execute(sys.executable, "-c", "import torch").seconds
        rounds.append((importing, train(cache), train(cache)))
    importing, first, second = map(median, zip(*rounds, strict=True))
    times = {"Nothing compiled": first}
    yield f"""
        The README's first command, from an empty cache of kernels. A second run takes
        {second:.2f} s, and `import torch` {importing:.2f} s. These are medians of {bench.repeats}.
    """
    if bench.size >= 1:
        cache = bench.folder("kernels")
        compiling = seconds(cache, "compile")
        times[f"After `rerank compile` ({compiling:.0f} s), once"] = train(cache)
    rows = (
        (name, f"{own:.2f}", f"{own - second:+.2f}", f"{(own - second) / importing:.1f}")
        for name, own in times.items()
    )
    yield table(("First run", "Seconds", "Extra", "Extra over `import torch`"), rows)
