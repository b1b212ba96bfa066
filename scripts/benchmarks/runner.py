"""Running each section in a process of its own, and keeping its result in the work folder."""

import json
import multiprocessing
import sys
import time
from dataclasses import asdict, replace
from importlib import import_module
from inspect import cleandoc
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import page
from benchmarks.harness import Bench
from benchmarks.page import Result
from rerank.formats.outputs import write_text


def saved(module: str, bench: Bench) -> Result | None:
    path = _path(module, bench)
    return Result(**json.loads(path.read_text())) if path.exists() else None


def measure(module: str, bench: Bench) -> bool:
    """Whether the section succeeded. Not even a crash reaches the caller."""
    start = time.perf_counter()
    with TemporaryDirectory(dir=bench.work) as scratch:
        arguments = module, replace(bench, work=Path(scratch))
        process = multiprocessing.get_context("spawn").Process(target=_run, args=arguments)
        process.start()
        process.join()
    outcome = "FAILED" if process.exitcode else "finished"
    print(f"{module} {outcome} after {time.perf_counter() - start:.0f} s\n", file=sys.stderr)
    return not process.exitcode


def _run(module: str, bench: Bench) -> None:
    section, setup, blocks = import_module(module), page.setup(), []
    print(f"### {section.TITLE}\n", flush=True)
    for block in section.run(bench):
        blocks.append(cleandoc(block).strip())
        print(f"{blocks[-1]}\n", flush=True)
    result = Result(section.TITLE, "\n\n".join(blocks), page.today(), setup)
    write_text(_path(module, bench), json.dumps(asdict(result)))


def _path(module: str, bench: Bench) -> Path:
    """A check at another size never stands for a measurement."""
    return bench.kept / f"{module}-{bench.size:g}.json"
