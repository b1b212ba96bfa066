"""How often training claims a gain on noise, and how often it finds one that was planted."""

from collections.abc import Iterator

import numpy as np

import rerank
from benchmarks.harness import Bench, print_table

_ROWS, _FEATURES, _RIGHT = 5, 6, 0.4  # A row is right with this probability.
_SIZES, _RUNS, _TEST_LISTS = (20, 60, 200, 600), 50, 4000


def run(bench: Bench) -> None:
    header = "Lists", "Features", "First-best", "`improved`", "Test gain on the first-best"
    print_table(f"Made-up lists, in {_RUNS} runs", header, _rows())


def _rows() -> Iterator[tuple]:
    for size in _SIZES:
        for first, shift in ((_RIGHT, 0), (0.6, 0), (_RIGHT, _shift_for_three_errors(size))):
            test, improved, gains = _lists(_RUNS, _TEST_LISTS, first, shift), 0, []
            right = test.extras["gain"].reshape(-1, _ROWS)
            for seed in range(_RUNS):
                result = rerank.train(_lists(seed, size, first, shift), quiet=True)
                picks = right[np.arange(_TEST_LISTS), rerank.rank(result.model, test).best]
                improved += result.improved
                gains.append(picks.mean() - right[:, 0].mean())
            kind = "one is telling" if shift else "noise"
            yield size, kind, first, f"{improved / _RUNS:.0%}", f"{np.mean(gains):+.3f}"


def _lists(seed: int, size: int, first: float, shift: float) -> rerank.Lists:
    """`shift` is added to the first feature of the rows that are right."""
    random = np.random.default_rng(seed)
    right = random.random((size, _ROWS)) < [first, *[_RIGHT] * (_ROWS - 1)]
    features = random.normal(size=(size, _ROWS, _FEATURES))
    features[..., 0] += shift * right
    texts, names = [[f"t{row}" for row in range(_ROWS)]] * size, list("abcdefgh"[:_FEATURES])
    return rerank.Lists.from_candidates(texts, list(features), names, gains=list(1.0 * right))


def _shift_for_three_errors(size: int) -> float:
    """The least at which that feature alone gains three standard errors on `size` lists."""
    random = np.random.default_rng(0)
    right = 1.0 * (random.random((50_000, _ROWS)) < _RIGHT)
    noise = random.normal(size=right.shape)
    for shift in np.arange(0, 5, 0.01).tolist():
        gains = right[np.arange(len(right)), (noise + shift * right).argmax(axis=1)] - right[:, 0]
        if gains.mean() >= 3 * gains.std() / size**0.5:
            break
    return shift
