"""Metrics of a number that comes with each row. The statistics are a value and a count of 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from rerank.data import Lists, descending, owners, positions
from rerank.errors import RerankError, option
from rerank.formats.trec import Qrels
from rerank.metrics.base import BaseMetric, References
from rerank.settings import MetricSettings

_MAX_GRADE = 60


def mean(totals: Any, softness: float, width: int) -> Any:
    return totals[0] / (totals[1] + (totals[1] == 0))


@dataclass(frozen=True)
class Gain(BaseMetric):
    """The top rows' mean gain, such as a COMET score or a reward."""

    name, is_unbounded = "gain", True
    options: ClassVar[tuple[str, ...]] = ("gains",)
    width, size_column, digits = 2, 1, 4
    formula = staticmethod(mean)

    def statistics(self, lists: Lists, references: References) -> np.ndarray:
        return np.column_stack([self.values(lists), np.ones(lists.rows)])

    def values(self, lists: Lists) -> np.ndarray:
        if "gain" not in lists.extras:
            raise RerankError(
                f"{self.name} needs a number for each row; give them with {option('gains')}"
            )
        if np.abs(lists.extras["gain"]).max() > 1e30:
            raise RerankError("gains must be within ±1e30")
        return self.sign * lists.extras["gain"]


class Cost(Gain):
    name, sign = "cost", -1


@dataclass(frozen=True)
class Ndcg(Gain):
    """NDCG of the whole ranking. A list with no relevant row scores 0.

    A row's value is its gain over its list's ideal DCG, so a ranking adds up discounted rows.
    With qrels, the rows' texts are documents, and the ideal takes in all that are judged. As in
    ir-measures, a list without judgements then does not count, and a query without a list does.
    """

    depth: int = 10
    gain: str = "exp"
    qrels: str | None = None

    is_unbounded = False

    @classmethod
    def of(cls, settings: MetricSettings, depth: int, known: Mapping[str, str]) -> Self:
        gain = settings.ndcg_gain or known.get("gain") or ("linear" if settings.qrels else "exp")
        return cls(depth or 10, gain, settings.qrels)

    def __post_init__(self) -> None:
        options = "qrels" if self.qrels else "gains", "ndcg_gain"
        vars(self).update(name=f"NDCG@{self.depth}", options=options)

    def _options(self, references: int) -> str:
        return f"gain:{self.gain}|empty:0"

    @cached_property
    def judgements(self) -> Qrels:
        return Qrels.read(self.qrels or "")

    def statistics(self, lists: Lists, references: References) -> np.ndarray:
        if self.qrels:
            queries = lists.keys().take(owners(lists.offsets))
            gains = self.gains(self.judgements.grades_of(queries, lists.text))
            ideal, counts = self.ideal(lists), np.diff(self.judgements.of_lists(lists)[1]) > 0
        else:
            gains, counts = self.gains(self.values(lists)), np.ones(len(lists), bool)
            ideal = dcg(gains, gains, lists.offsets, self.depth)
        values = gains / np.repeat(np.where(ideal > 0, ideal, 1), lists.sizes)
        return np.column_stack([values, np.repeat(counts, lists.sizes)])

    def outcomes(
        self, statistics: np.ndarray, scores: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        values = dcg(statistics[:, 0], scores, offsets, self.depth)
        return np.column_stack([values, statistics[offsets[:-1], 1]])

    def unanswered(self, lists: Lists) -> np.ndarray:
        return np.tile([0.0, 1.0], (self.judgements.unlisted(lists) if self.qrels else 0, 1))

    def ideal(self, lists: Lists) -> np.ndarray:
        grades, offsets = self.judgements.of_lists(lists)
        return dcg(self.gains(grades), grades, offsets, self.depth)

    def gains(self, grades: np.ndarray) -> np.ndarray:
        if self.gain == "linear":
            return grades.clip(min=0)
        if grades.max(initial=0) > _MAX_GRADE:
            raise RerankError(f"grades of relevance go up to {_MAX_GRADE}, not {grades.max():g}")
        return np.exp2(grades.clip(min=0)) - 1


def dcg(gains: np.ndarray, scores: np.ndarray, offsets: np.ndarray, depth: int) -> np.ndarray:
    """Σ gain / log2(1 + rank) over each list's top rows. Ties keep their order."""
    ranks = positions(offsets) + 1
    discounted = gains[descending(scores, offsets)] * (ranks <= depth) / np.log2(1 + ranks)
    return np.bincount(owners(offsets), discounted, len(offsets) - 1)
