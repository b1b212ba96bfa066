"""How often training claims a gain on noise, and how often it finds one that was planted."""

from collections.abc import Iterator

import numpy as np

import rerank
from benchmarks.harness import Bench, table

TITLE = "Gains that are not there"
_LISTS, _ROWS, _FEATURES, _RUNS = 60, 5, 6, 30
_RIGHT = 0.4  # A row is right with this probability.


def run(bench: Bench) -> Iterator[str]:
    runs = bench.scaled(_RUNS)
    yield f"""
        The default trains {runs} times on {_LISTS} made-up lists, with {_ROWS} rows and
        {_FEATURES} features. The features are noise, or one of them gains three standard errors.
        The verdict was revised with such simulations in view.
    """
    shifts = {"Noise": 0, "A planted gain": _shift_for_three_errors()}
    rows = ((name, f"{_improved(shift, runs)} of {runs}") for name, shift in shifts.items())
    yield table(("Features", "Called `improved`"), rows)


def _improved(shift: float, runs: int) -> int:
    return sum(rerank.train(_lists(seed, shift), quiet=True).improved for seed in range(runs))


def _lists(seed: int, shift: float) -> rerank.Lists:
    """`shift` is added to the first feature of the rows that are right."""
    random = np.random.default_rng(seed)
    right = random.random((_LISTS, _ROWS)) < _RIGHT
    features = random.normal(size=(_LISTS, _ROWS, _FEATURES))
    features[..., 0] += shift * right
    texts, names = [[f"t{row}" for row in range(_ROWS)]] * _LISTS, list("abcdefgh"[:_FEATURES])
    return rerank.Lists.from_candidates(texts, list(features), names, gains=list(1.0 * right))


def _shift_for_three_errors() -> float:
    """The least at which that feature alone gains three standard errors."""
    random = np.random.default_rng(0)
    right = 1.0 * (random.random((50_000, _ROWS)) < _RIGHT)
    noise = random.normal(size=right.shape)
    for shift in np.arange(0, 5, 0.01).tolist():
        gains = right[np.arange(len(right)), (noise + shift * right).argmax(axis=1)] - right[:, 0]
        if gains.mean() >= 3 * gains.std() / _LISTS**0.5:
            break
    return shift
