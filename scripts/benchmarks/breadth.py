"""Every command, method, metric and format, on inputs of several sizes and shapes."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import rerank
from benchmarks import inputs
from benchmarks.harness import RERANK, Bench, execute, print_table
from benchmarks.inputs import Input
from rerank.runtime.registry import REGISTRY

Job = tuple[str, dict[str, Any]]  # A command and its options, without the files

_JOBS: list[Job] = [
    *(("train", {"method": method}) for method in REGISTRY["method"]),
    ("train", {"scorer": "mlp"}),
    ("train", {"clusters": "auto"}),
    ("train", {"tokenize": "13a"}),
    *(("train", {"metric": metric}) for metric in ("chrf", "chrf++", "ter", "wer", "cer")),
    ("store", {}),
    *(("apply", {"output": output}) for output in ("best", "nbest", "jsonl")),
    *(("annotate", {"feature": feature}) for feature in ("length", "consensus", "mbr", "ngrams")),
    ("evaluate", {}),
    ("evaluate", {"tokenize": "intl"}),
    ("report", {}),
]
_READ = "import sys, numpy, numba\nwith open(sys.argv[1], 'rb') as f:\n while f.read(1 << 22): pass"


def jobs(bench: Bench) -> None:
    lists, tenth = inputs.last_round(bench), range(0, 2660, 10)
    shapes = {
        "Tiny": inputs.written(bench, [rows[:10] for rows in lists[:100]]),
        "deen": inputs.written(bench, lists),
        "10 × deen": inputs.written(bench, lists, copies=10),
        "1,000-best": inputs.written(bench, inputs.decoded(bench, tenth, 1000), tenth),
        "Uneven": inputs.uneven(bench),
    }
    header = "Seconds", *shapes, "Tiny, API", "deen, API"
    print_table("Commands, methods and metrics", header, _job_rows(bench, shapes))


def formats(bench: Bench) -> None:
    print_table("Formats", ("Format", "MB", "Command", "Its MB", "API"), _format_rows(bench))
    print_table("Other commands", ("Command", "Seconds"), _small_commands(bench))


def _job_rows(bench: Bench, shapes: dict[str, Input]) -> Iterator[tuple]:
    yield "Rows", *(f"{own.rows:,}" for own in shapes.values()), "", ""
    for name, code in (("Floor: reading", _READ), ("Floor: with torch", _READ + "\nimport torch")):
        exiting = code + "\nimport os; os._exit(0)"
        runs = (bench.timed(sys.executable, "-c", exiting, own.nbest) for own in shapes.values())
        yield name, *(f"{run.seconds:.2f}" for run in runs), "", ""
    for verb, options in _JOBS:
        shown = " ".join([verb, *_flags(options)])
        each = [_with_files(bench, verb, options, own) for own in shapes.values()]
        execute(*RERANK, verb, *_flags(each[0]))  # Compiles what the job needs.
        whole = [execute(*RERANK, verb, *_flags(own)).seconds for own in each]
        _call(verb, each[0])
        inside = [seconds(partial(_call, verb, own)) for own in each[:2]]
        yield f"`{shown}`", *(f"{taken:.2f}" for taken in whole + inside)


def _with_files(bench: Bench, verb: str, options: dict[str, Any], own: Input) -> dict[str, Any]:
    ini, files = bench.deen / "tuned.ini", {"nbest": own.nbest, "device": bench.device}
    extras: dict[str, dict[str, Any]] = {
        "train": {"init": bench.deen / "moses.ini", "overwrite": True},
        "store": {"overwrite": True},
        "annotate": {},
    }
    files |= extras.get(verb, {"model": ini})
    if "clusters" in options:
        files["source"] = own.source
    if verb not in ("apply", "annotate"):
        files["ref"] = own.references
    if verb != "evaluate":
        files["out"] = own.nbest.with_name(verb)
    return files | options | {"quiet": True}


def _flags(options: dict[str, Any]) -> list[str]:
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]


def _call(verb: str, options: dict[str, Any]) -> None:
    """The same job through the Python API."""
    dropped = ("out", "overwrite") if verb != "store" else ()
    own = {key: value for key, value in options.items() if key not in dropped}
    model, nbest, references = (own.pop(key, None) for key in ("model", "nbest", "ref"))
    order = (nbest, references, model) if verb == "evaluate" else (model, nbest, references)
    getattr(rerank, verb)(*filter(None, order), **own)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _format_rows(bench: Bench) -> Iterator[tuple]:
    """Rank by a feature that any format can have, so that the time is that of reading."""
    lists = inputs.last_round(bench)
    for name in dict.fromkeys(["moses", *inputs.FORMATS, "sockeye"]):
        moses = name == "moses"
        path = inputs.written(bench, lists).nbest if moses else inputs.in_format(bench, lists, name)
        options: dict[str, Any] = {"format": name, "feature": "rank"}
        options |= {"candidates": 1} if name == "flat" else {}
        run = bench.timed(*RERANK, "apply", "--nbest", path, *_flags(options))
        rerank.apply(None, path, **options)
        inside = seconds(partial(rerank.apply, None, path, **options))
        size = f"{path.stat().st_size / 1e6:.0f}"
        yield f"`{name}`", size, f"{run.seconds:.2f}", f"{run.megabytes:.0f}", f"{inside:.2f}"


def _small_commands(bench: Bench) -> Iterator[tuple]:
    labels = "--domains", bench.deen / "dev.domain", "--source", bench.deen / "dev.de"
    model = "--model", bench.train(*labels, nbest=bench.runs[-1:], timed=False)[1]
    source, folder = ("--source", bench.deen / "test.de"), bench.folder("split")
    execute(*RERANK, "route", *model, *source, "--output", "split", "--out", folder)
    for path in folder.glob("*.in"):
        path.rename(path.with_suffix(".out"))
    commands = {
        "export": (*model, "--template", bench.deen / "moses.ini"),
        "route": (*model, *source),
        "merge": ("--folder", folder),
        "mertdir": (bench.folder("mertdir"),),
    }
    for verb, flags in commands.items():
        yield f"`{verb}`", f"{bench.timed(*RERANK, verb, *flags).seconds:.2f}"
