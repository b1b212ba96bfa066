"""Ten million rows, a memory cap, two processes, a long list, and the first run."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rerank
from benchmarks import inputs, peers
from benchmarks.harness import RERANK, Bench, Run, execute, print_table
from benchmarks.inputs import Input

_HEADER = "Job", "Seconds", "MB", "Compared"
_TORCHRUN = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"


def large(bench: Bench) -> None:
    print_table("Large lists", _HEADER, _large(bench))


def awkward(bench: Bench) -> None:
    print_table("Awkward cases", _HEADER, _awkward(bench))


def _large(bench: Bench) -> Iterator[tuple]:
    lists = inputs.last_round(bench)
    small, big = (inputs.written(bench, lists, copies=copies) for copies in (4, 40))
    first, _ = _train(bench, small)
    yield _row(f"`train`, {small.rows:,} rows", first)
    run, model = _train(bench, big)
    yield _row(f"`train`, {big.rows:,} rows", run, _times(run, first))

    store = bench.folder("store")
    files = "--nbest", big.nbest, "--ref", big.references
    run = execute(*RERANK, "store", *files, "--out", store)
    size = sum(path.stat().st_size for path in store.rglob("*.npy"))
    yield _row("`store`", run, f"It takes {size / 2**20:,.0f} MB")
    stored = Input(store, big.references, big.source, big.rows)
    run, free = _train(bench, stored)
    yield _row("`train` from the store", run, _difference(free, model))
    capped = "prlimit", f"--data={size // 3}", *RERANK
    run, own = _train(bench, stored, "--memory", 0.1, program=capped)
    yield _row(f"The same within {size / 3 / 2**20:,.0f} MB", run, _difference(own, free))
    run, own = _train(bench, stored, program=(sys.executable, *_TORCHRUN, "-m", "rerank"))
    yield _row("The same in two processes", run, _difference(own, free))

    peer = peers.rescore(bench, big.nbest)
    yield _row("`rescore.py`, `topbest.py`", peer)
    run = bench.timed(*RERANK, "apply", "--model", bench.deen / "tuned.ini", "--nbest", big.nbest)
    same = sum(map(str.__eq__, run.lines, peer.lines)) / len(peer.lines)
    yield _row(
        "`apply`", run, f"{peer.seconds / run.seconds:.1f} times faster; {same:.2%} the same"
    )


def _awkward(bench: Bench) -> Iterator[tuple]:
    lists, long = inputs.last_round(bench)[:2000], inputs.longest_sentences(bench, 1)
    plain, _ = _train(bench, inputs.written(bench, lists))
    yield _row("2,000 lists of 100", plain)
    extended = lists + inputs.decoded(bench, long, 10_000)
    run, _ = _train(bench, inputs.written(bench, extended, [*range(2000), *long]))
    yield _row(f"With one of {len(extended[-1]):,} rows", run, _times(run, plain))

    plain, _ = bench.train()
    yield _row("The five rounds", plain)
    run, _ = bench.train("--tokenize", "13a")
    yield _row("With `--tokenize 13a`", run, _times(run, plain))
    empty = f"NUMBA_CACHE_DIR={bench.folder('kernels')}"
    five = (
        "--nbest",
        *bench.runs,
        "--ref",
        bench.deen / "dev.en",
        "--init",
        bench.deen / "moses.ini",
    )
    run = execute("env", empty, *RERANK, "train", *five, "--out", bench.folder("model"))
    yield _row("With nothing compiled", run, f"{run.seconds - plain.seconds:.1f} s longer")


def _train(bench: Bench, own: Input, *flags: object, program: tuple = RERANK) -> tuple[Run, Path]:
    out = bench.folder("model")
    files = "--nbest", own.nbest, "--ref", own.references, "--init", bench.deen / "moses.ini"
    command = *program, "train", *files, "--out", out, "--overwrite", "--device", bench.device
    return bench.timed(*command, *flags), out


def _row(name: str, run: Run, remark: str = "") -> tuple:
    return name, f"{run.seconds:.1f}", f"{run.megabytes:,.0f}", remark


def _times(run: Run, base: Run) -> str:
    return f"{run.seconds / base.seconds:.2f} times as long"


def _difference(first: Path, second: Path) -> str:
    ours, theirs = (
        np.concatenate(list(rerank.Model.load(own).weights.dense.values()))
        for own in (first, second)
    )
    gap = np.abs(ours - theirs).max() / np.abs(theirs).max()
    return f"Weights differ by {gap:.0e} of the largest" if gap else "The same weights"
