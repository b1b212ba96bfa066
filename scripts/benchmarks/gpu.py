"""A GPU beside the same machine's CPU. This makes its own inputs, and downloads nothing.

Without a GPU, the torch path runs on the CPU in its place, which checks this script.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rerank
from benchmarks.harness import Bench, print_table
from benchmarks.synthetic import judged_lists, saved_model, sentences
from rerank import losses
from rerank.data import Dataset, Sparse, Weights
from rerank.runtime.registry import lookup
from rerank.runtime.threads import thread_count
from rerank.scorers.mlp import Anchors, Layers
from rerank.training.kernels.expectation import linear_term
from rerank.training.methods.method import MethodOptions
from rerank.training.optimisers.annealing import stage
from rerank.training.optimisers.gradient import Flat, Trainable, tensor_term
from rerank.training.optimisers.mlp_module import MlpModule
from rerank.training.optimisers.state import State
from rerank.training.prepare.scaling import Scaling

_LISTS, _DEPTH = 100_000, 100
_TEST_SECONDS, _LAST_START = 120, 400  # No job starts later, so that all end within eight minutes.
_TESTS = Path(__file__).parents[2] / "tests"
_HEADER = "Job", "Rows", "CPU, ms", "Device, ms", "Times faster", "Bound, ms", "Times the bound"
_LOSSES = {
    "expected_gain_loss": {},
    "likelihood_loss": {},
    "perceptron_loss": {},
    "lambda_loss": {"cutoff": 20},
    "approx_ndcg_loss": {"cutoff": 20},
}

# A name; rows; bytes that must be read, or 0; and from (device, whether it is the baseline) to work
Job = tuple[str, int, int, Callable[[str, bool], Callable[[], object]]]


def run(bench: Bench) -> None:
    deadline = time.perf_counter() + _LAST_START
    device = "cuda" if bench.device != "cpu" and torch.cuda.is_available() else "cpu"
    name = torch.cuda.get_device_name() if device == "cuda" else "No GPU: the device is the CPU"
    copied = torch.ones(int(2**28 * min(1, bench.size)), device=device)
    bandwidth = 2 * copied.nbytes / _seconds(partial(torch.empty_like(copied).copy_, copied), 5)
    print(
        f"\n{name}; {bandwidth / 1e9:,.0f} GB/s; {thread_count()} cores; torch {torch.__version__}"
    )
    print(f"CUDA tests: {_tests()}", flush=True)

    def rows() -> Iterator[tuple]:
        for job, count, size, make in _jobs(bench):
            if time.perf_counter() > deadline:
                yield job, "Out of time, as are any others", *[""] * 5
                return
            try:
                cpu = _seconds(make("cpu", True), bench.repeats)
                own = _seconds(make(device, False), bench.repeats)
            except (rerank.RerankError, RuntimeError) as error:  # The others still count.
                yield job, f"FAILED: {' '.join(str(error).split())[:300]}", *[""] * 5
                continue
            bound = (
                (f"{1e3 * size / bandwidth:.2f}", f"{own * bandwidth / size:.1f}")
                if size
                else ("", "")
            )
            yield (
                job,
                f"{count:,}",
                f"{1e3 * cpu:.1f}",
                f"{1e3 * own:.1f}",
                f"{cpu / own:.1f}",
                *bound,
            )

    print_table("The device against the CPU", _HEADER, rows())


def _tests() -> str:
    files = [path for path in _TESTS.rglob("test_*.py") if "needs a CUDA GPU" in path.read_text()]
    command = [sys.executable, "-m", "pytest", "-q", "-k", "cuda", *map(str, files)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TEST_SECONDS)
    except subprocess.TimeoutExpired:
        return f"unfinished after {_TEST_SECONDS} s"
    output = (done.stdout + done.stderr).strip()
    return output[-4000:] if done.returncode else output.rpartition("\n")[2]


def _seconds(work: Callable[[], object], repeats: int) -> float:
    """The best run after a first one, which loads and compiles. Slow work runs only once more."""
    times: list[float] = []
    while len(times) < 2 or (len(times) <= repeats and times[-1] < 2):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def _jobs(bench: Bench) -> Iterator[Job]:
    count = max(100, int(_LISTS * bench.size))
    large, small = (_scaled(judged_lists(lists, _DEPTH)) for lists in (count, count // 10))
    lists = small.whole.load()
    sparse = _scaled(replace(judged_lists(count // 10, _DEPTH), sparse=_zipf_features(lists.rows)))
    for name, dataset, hidden in ("linear", large, 0), ("sparse", sparse, 0), ("MLP", small, 16):
        held = dataset.whole.load()
        size = held.dense.nbytes + held.statistics.nbytes + 8 * len(held.sparse.values)
        yield (
            f"Expected-BLEU gradient, {name}",
            held.rows,
            size,
            partial(_gradient, dataset, hidden),
        )
    yield "Training the MLP", lists.rows, 0, partial(_epoch, "expected-gain", small, 16)
    for name in ("expected-gain", "likelihood", "pro", "ndcg", "perceptron"):
        yield f"An epoch of `{name}`", lists.rows, 0, partial(_epoch, name, small, 0)
    for name, options in _LOSSES.items():  # Each reads scores and gains, and writes a gradient.
        loss = partial(getattr(losses, name), **options)
        yield (
            f"`{name}` and its gradient",
            lists.rows,
            12 * lists.rows,
            partial(_loss, loss, len(lists)),
        )
    if find_spec("transformers"):
        texts, references = sentences(max(4, int(100 * bench.size)), 20)
        for name, kind, work in (
            ("Scoring with GPT-2", "gpt2", _scoring),
            ("An epoch of a 6-layer encoder", "bert", _finetuning),
        ):
            model = saved_model(bench.folder(kind), kind, is_small=bench.size < 0.1)
            yield name, texts.rows, 0, partial(work, bench, model, texts, references)


def _scaled(lists: rerank.Lists) -> Dataset:
    return Scaling.of(dataset := Dataset.of(lists), Weights({})).applied(dataset)


def _zipf_features(rows: int, each: int = 10, columns: int = 100_000) -> Sparse:
    numbers = np.random.default_rng(0).zipf(1.2, rows * each) % columns
    names = [f"word_{number}" for number in range(columns)]
    return Sparse.counted(each * np.arange(rows + 1), numbers.astype(np.int32), names)


def _start(dataset: Dataset, hidden: int) -> State:
    lists, width = dataset.whole.load(), dataset.width
    anchors = Anchors.of(lists.dense[:1000].astype(float), np.ones(width), np.eye(width))
    weights = np.append(np.full(width, 0.25), np.zeros(len(lists.sparse.names)))
    return State(weights, MlpModule(anchors, Layers.random(width, hidden, 0)) if hidden else None)


def _gradient(dataset: Dataset, hidden: int, device: str, is_baseline: bool) -> Callable:
    term: Any = linear_term
    point = (start := _start(dataset, hidden)).weights
    if hidden or not is_baseline:
        scorer = Trainable(dataset, start, MethodOptions(device=device))
        term = partial(tensor_term, scorer, flat := Flat(scorer.parameters), "corpus")
        point = flat.point()
    function = stage(term, dataset, lookup("method", "expected-gain").options(), 0.1)
    return lambda: function(point.copy())


def _epoch(name: str, dataset: Dataset, hidden: int, device: str, _: bool) -> Callable:
    method = lookup("method", name)
    options = method.options(device=device, epochs=1, penalty=3)
    return lambda: list(method.steps(dataset, _start(dataset, hidden), options))


def _loss(loss: Callable, count: int, device: str, _: bool) -> Callable:
    scores = torch.randn(count, _DEPTH, device=device, requires_grad=True)
    gains = torch.rand(count, _DEPTH, device=device)
    return lambda: torch.autograd.grad(loss(scores, gains).sum(), scores)


def _scoring(bench: Bench, model: Path, lists: Any, _: Any, device: str, __: bool) -> Callable:
    options: Any = {"feature": f"lm:{model}", "device": device, "quiet": True}
    return lambda: rerank.annotate(lists, cache=str(bench.folder("cache")), **options)


def _finetuning(
    bench: Bench, model: Path, lists: Any, references: Any, device: str, _: bool
) -> Callable:
    options: Any = {"scorer": f"encoder:{model}", "device": device, "epochs": 1, "quiet": True}
    return lambda: rerank.train(lists, references, cache=str(bench.folder("cache")), **options)
