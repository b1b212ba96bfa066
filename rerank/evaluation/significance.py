"""The paired bootstrap (Koehn 2004), on each list's statistics."""

from collections.abc import Sequence

import numpy as np

from rerank.metrics import BaseMetric

_BLOCK_CELLS = 4_000_000


def resampled_scores(
    metric: BaseMetric, list_statistics: Sequence[np.ndarray], samples: int, seed: int
) -> np.ndarray:
    """[systems, samples]: every system's score on the same draws of the lists."""
    random, lists, together = (
        np.random.default_rng(seed),
        len(list_statistics[0]),
        np.hstack(list_statistics),
    )
    block, totals = max(1, _BLOCK_CELLS // lists), []
    for done in range(0, samples, block):
        size = min(block, samples - done)
        draws = random.integers(lists, size=(size, lists)) + lists * np.arange(size)[:, None]
        totals.append(
            np.bincount(draws.ravel(), minlength=size * lists).reshape(size, lists) @ together
        )
    return metric.score(np.concatenate(totals).reshape(samples, len(list_statistics), -1)).T


def p_value(gap: float, resampled_gaps: np.ndarray) -> float:
    """How often chance gives such a gap. This is sacreBLEU's test, but a tie counts as reaching
    the gap, so identical systems get 1."""
    sizes = np.abs(resampled_gaps)
    reached = np.count_nonzero(sizes - sizes.mean() >= abs(gap)) if gap else len(sizes)
    return float(reached + 1) / (len(sizes) + 1)


def difference(metric: BaseMetric, ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """How much more `ours` score than `theirs`, both [lists, statistics]; and the standard error
    of that, from how it varies when each list in turn is left out (the jackknife)."""
    our_totals, their_totals = ours.sum(axis=0), theirs.sum(axis=0)
    without = metric.score(our_totals - ours) - metric.score(their_totals - theirs)
    gain = float(metric.score(our_totals) - metric.score(their_totals))
    return gain, float(np.std(without) * np.sqrt(len(ours) - 1))


def sentence_gaps(metric: BaseMetric, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each list, how much better `ours` is, each being scored beside an average sentence."""
    background = metric.background(theirs.mean(axis=0))
    return metric.score(ours + background) - metric.score(theirs + background)
