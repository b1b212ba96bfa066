"""Metrics of a number that comes with each row. The statistics are a value and a count of 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rerank.errors import RerankError
from rerank.lists import Lists
from rerank.metrics.base import Metric, References
from rerank.ragged import descending, owners, positions

_MAX_GRADE = 60


def mean(totals: Any, softness: float, width: int) -> Any:
    return totals[0] / (totals[1] + (totals[1] == 0))


@dataclass(frozen=True)
class Gain(Metric):
    """The top rows' mean gain, such as a COMET score or a reward."""

    name: str = "gain"
    sign: int = 1

    width, size_column, digits = 2, 1, 4
    formula = staticmethod(mean)

    def statistics(self, lists: Lists, references: References) -> np.ndarray:
        return np.column_stack([self.values(lists), np.ones(lists.rows)]).astype(np.float32)

    def values(self, lists: Lists) -> np.ndarray:
        if "gain" not in lists.extras:
            raise RerankError(f"{self.name} needs a number for each row; give them with --gains")
        if np.abs(lists.extras["gain"]).max() > 1e30:
            raise RerankError("gains must be within ±1e30")
        return self.sign * lists.extras["gain"]


@dataclass(frozen=True)
class Ndcg(Gain):
    """NDCG of the whole ranking, with gains 2^grade − 1. A list with no relevant row scores 0.

    A row's value is its gain over its list's ideal DCG, so a ranking adds up discounted rows.
    """

    depth: int = 10
    conventions = "gain:exp|empty:0"

    def values(self, lists: Lists) -> np.ndarray:
        gains = graded_gains(super().values(lists))
        ideal = dcg(gains, gains, lists.offsets, self.depth)
        return gains / np.repeat(np.where(ideal > 0, ideal, 1), lists.sizes)

    def outcomes(
        self, statistics: np.ndarray, scores: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        values = dcg(statistics[:, 0], scores, offsets, self.depth)
        return np.column_stack([values, np.ones(len(values))])


def graded_gains(grades: np.ndarray) -> np.ndarray:
    if grades.max(initial=0) > _MAX_GRADE:
        raise RerankError(f"grades of relevance go up to {_MAX_GRADE}, not {grades.max():g}")
    return np.exp2(grades.clip(min=0)) - 1


def dcg(gains: np.ndarray, scores: np.ndarray, offsets: np.ndarray, depth: int) -> np.ndarray:
    """Σ gain / log2(1 + rank) over each list's top rows. Ties keep their order."""
    ranks = positions(offsets) + 1
    discounted = gains[descending(scores, offsets)] * (ranks <= depth) / np.log2(1 + ranks)
    return np.bincount(owners(offsets), discounted, len(offsets) - 1)
