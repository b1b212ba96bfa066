"""Lists together with what their references say about each row."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from rerank.lists import Lists
from rerank.metrics.base import Metric, References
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
        statistics = metric.statistics(lists.text, lists.ids, lists.offsets, references)
        return cls(lists, references, metric, statistics)

    @property
    def signature(self) -> str:
        return self.metric.signature(len(self.references))

    @cached_property
    def strings(self) -> np.ndarray:
        """Equal for rows with the same text."""
        return self.lists.text.hashes()

    @cached_property
    def is_reference(self) -> np.ndarray:
        def hashes(text: Texts) -> np.ndarray:
            prepared = self.metric.prepared(text)
            return hash_sentences(prepared.data, prepared.offsets)

        own, ids = hashes(self.lists.text), self.lists.row_ids
        return np.any([own == hashes(reference)[ids] for reference in self.references], axis=0)

    def totals(self, rows: np.ndarray) -> np.ndarray:
        return self.statistics[rows].sum(axis=0, dtype=np.float64)

    def unanswered(self) -> np.ndarray:
        """The summed statistics of empty output for the inputs that have no list."""
        ids = np.setdiff1d(np.arange(len(self.references[0])), self.lists.ids, assume_unique=True)
        empty = Texts.from_lines(b"\n" * len(ids))
        statistics = self.metric.statistics(empty, ids, np.arange(len(ids) + 1), self.references)
        return statistics.sum(axis=0, dtype=np.float64)

    def select(self, lists: np.ndarray) -> "Judged":
        """The lists at the given positions, as a corpus of their own."""
        statistics = self.statistics[members(self.lists.offsets, lists)]
        return replace(self, lists=self.lists.select(lists), statistics=statistics).renumbered()

    def renumbered(self) -> "Judged":
        """Without the inputs that have no list."""
        ids = self.lists.ids
        lists = replace(self.lists, ids=np.arange(len(ids)), inputs=self.lists.inputs.take(ids))
        return replace(self, lists=lists, references=[own.take(ids) for own in self.references])

    def compare(self, rows: np.ndarray, others: np.ndarray) -> tuple[float, float]:
        """How much more `rows` score than `others`; and that in standard errors, from how it varies
        when each list in turn is left out (the jackknife)."""
        score = self.metric.score
        ours, theirs = (score(self.totals(own) - self.statistics[own]) for own in (rows, others))
        error = float(np.std(ours - theirs) * np.sqrt(len(rows) - 1))
        gain = float(score(self.totals(rows)) - score(self.totals(others)))
        return gain, gain / error if error else 0.0

    @cached_property
    def oracle(self) -> np.ndarray:
        """Rows that together score as well as we can find; the exact optimum is intractable.

        Each list takes the row that is best beside the other lists' current rows. Lists move a
        block at a time, since all at once they would overshoot the best length.
        """
        rows = self.lists.offsets[:-1].copy()
        bounds = np.unique(np.linspace(0, len(rows), _ORACLE_BLOCKS + 1).astype(int))
        for start, stop in list(pairwise(bounds)) * _ORACLE_ROUNDS:
            offsets = self.lists.offsets[start : stop + 1]
            own, local = self.statistics[offsets[0] : offsets[-1]], offsets - offsets[0]
            others = self.totals(rows) - self.statistics[rows[start:stop]]
            rows[start:stop] = offsets[0] + argmax(
                self.metric.scores_with(own, local, others), local
            )
        return rows
