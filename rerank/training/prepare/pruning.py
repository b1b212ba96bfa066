"""The rows that have a chance. Pooled lists hold many that no good weights would pick, and the
many fits of a cross-validation need not read those."""

from dataclasses import replace

import numpy as np

from rerank.data import Dataset, Lists, Sparse, linear_scores, offsets_of, rising_order
from rerank.runtime.kernels import kernel

DEPTH = 64


def is_deep(dataset: Dataset, deviation: np.ndarray) -> bool:
    """Whether pruning would save enough, and dense features vary to pick it by."""
    saves = dataset.offsets[-1] > 2 * np.diff(dataset.offsets).clip(max=DEPTH).sum()
    return bool(saves and deviation[: dataset.width].any())


def without_sparse(lists: Lists) -> Lists:
    return replace(lists, sparse=Sparse.empty(lists.rows))


def pruned(dataset: Dataset, weights: np.ndarray) -> Dataset:
    """Each list's first row, from which the others are measured, and its best by the dense weights.
    Gains keep their unit, so that temperatures and penalties keep their meaning."""

    def cut(lists: Lists) -> Lists:
        lists = lists.take(_leading(linear_scores(lists.dense, weights), lists.offsets, DEPTH))
        return replace(lists, sparse=lists.sparse.changes(lists.offsets))

    offsets = offsets_of(np.diff(dataset.offsets).clip(max=DEPTH))
    return replace(dataset.map(cut), offsets=offsets, fixed_unit=dataset.gain_unit)


@kernel
def _leading(scores: np.ndarray, offsets: np.ndarray, depth: int) -> np.ndarray:
    kept = np.zeros(len(scores), np.bool_)
    for index in range(len(offsets) - 1):
        start = offsets[index]
        kept[start] = True
        order = rising_order(-scores[start + 1 : offsets[index + 1]])
        for place in order[: depth - 1]:
            kept[start + 1 + place] = True
    return np.flatnonzero(kept)
