"""Lists together with what their references say about each row."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from rerank.errors import RerankError
from rerank.lists import Lists
from rerank.metrics.base import Metric, References, TextMetric
from rerank.metrics.words import hash_sentences
from rerank.ragged import argmax, members
from rerank.texts import Texts

_ORACLE_ROUNDS = 3
_ORACLE_BLOCKS = 32


@dataclass(frozen=True)
class Judged:
    lists: Lists
    references: References
    metric: Metric
    statistics: np.ndarray  # [rows, statistics]

    @classmethod
    def of(cls, lists: Lists, references: References, metric: Metric) -> "Judged":
        metric = metric.fitted(references)
        return cls(lists, references, metric, metric.statistics(lists, references))

    @property
    def signature(self) -> str:
        return self.metric.signature(len(self.references))

    @cached_property
    def strings(self) -> np.ndarray:
        """Equal for rows with the same text."""
        return self.lists.text.hashes()

    @cached_property
    def is_reference(self) -> np.ndarray:
        metric = self.metric
        if not isinstance(metric, TextMetric):
            raise RerankError(f"with {metric.name} there is no reference to reach")

        def hashes(text: Texts) -> np.ndarray:
            prepared = metric.prepared(text)
            return hash_sentences(prepared.data, prepared.offsets)

        own, ids = hashes(self.lists.text), self.lists.row_ids
        return np.any([own == hashes(reference)[ids] for reference in self.references], axis=0)

    @property
    def inputs(self) -> int:
        return len(self.references[0]) if self.references else len(self.lists)

    def outcomes(self, scores: np.ndarray) -> np.ndarray:
        return self.metric.outcomes(self.statistics, scores, self.lists.offsets)

    def score(self, scores: np.ndarray) -> float:
        """The corpus score of the lists, ranked by `scores`."""
        return float(self.metric.score(self.outcomes(scores).sum(axis=0)))

    def unanswered(self) -> np.ndarray:
        """The outcomes of empty output, for the inputs that have references but no list."""
        empty = self.metric.unanswered(self.unanswered_ids(), self.references)
        return np.vstack([empty, self.metric.unlisted(self.lists)])

    def unanswered_ids(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.inputs if self.references else 0), self.lists.ids)

    @property
    def offsets(self) -> np.ndarray:
        return self.lists.offsets

    def part(self, lists: np.ndarray) -> "Judged":
        """The lists at the given positions."""
        return self.take(members(self.offsets, lists))

    def take(self, rows: np.ndarray) -> "Judged":
        return replace(self, lists=self.lists.take(rows), statistics=self.statistics[rows])

    def select(self, lists: np.ndarray) -> "Judged":
        """The same, as a corpus of their own."""
        return self.part(lists).renumbered()

    def renumbered(self) -> "Judged":
        """Without the inputs that have no list."""
        ids = self.lists.ids
        lists = replace(self.lists, ids=np.arange(len(ids)), inputs=self.lists.inputs.take(ids))
        return replace(self, lists=lists, references=[own.take(ids) for own in self.references])

    @cached_property
    def oracle(self) -> np.ndarray:
        """Scores that rank as well as we can find; the exact optimum is intractable.

        Each list takes the row that is best beside the other lists' current rows. Lists move a
        block at a time, since all at once they would overshoot the best length.
        """
        rows, scores = self.lists.offsets[:-1].copy(), np.empty(self.lists.rows)
        bounds = np.unique(np.linspace(0, len(rows), _ORACLE_BLOCKS + 1).astype(int))
        for start, stop in list(pairwise(bounds)) * _ORACLE_ROUNDS:
            offsets = self.lists.offsets[start : stop + 1]
            own, local = slice(offsets[0], offsets[-1]), offsets - offsets[0]
            others = (
                self.statistics[rows].sum(axis=0, dtype=np.float64)
                - self.statistics[rows[start:stop]]
            )
            scores[own] = self.metric.scores_with(self.statistics[own], local, others)
            rows[start:stop] = offsets[0] + argmax(scores[own], local)
        return scores
