"""Scoring models on lists that may be in parts."""

from dataclasses import dataclass, replace

import numpy as np

from rerank.evaluation.scores import ORACLE, Evaluation
from rerank.lists import Lists, concatenate
from rerank.metrics.judged import Judged
from rerank.parts import Parts
from rerank.ragged import argmax
from rerank.scorers.model import Model


@dataclass(frozen=True)
class Survey:
    parts: Parts[Judged]
    best: Judged  # Each list's best row alone, without features
    oracle: np.ndarray  # [lists, statistics]

    @classmethod
    def of(cls, parts: Parts[Judged]) -> "Survey":
        def best(part: Judged) -> tuple[Lists, np.ndarray, np.ndarray]:
            rows = argmax(part.oracle, part.offsets)
            lists = Lists.from_rows(part.lists.ids.copy(), part.lists.text.take(rows))
            return lists, part.statistics[rows], part.outcomes(part.oracle)

        (lists, statistics, outcomes), one = zip(*parts.gathered(best), strict=True), parts.any()
        joined = replace(concatenate(lists), inputs=one.lists.inputs)
        judged = Judged(joined, one.references, one.metric, np.concatenate(statistics))
        return cls(parts, judged, np.concatenate(outcomes))

    def select(self, lists: np.ndarray) -> "Survey":
        """The lists at these positions, as a corpus of their own."""
        parts = self.parts.select(lists, Judged.part, keep=False)
        return Survey(parts, self.best.select(lists), self.oracle[lists])

    def outcomes(self, *models: Model | None) -> np.ndarray:
        """[models, lists, statistics]. No model stands for the lists' own order."""
        outcomes = self.parts.joined(
            lambda part: np.stack(
                [
                    part.outcomes(m.row_scores(part.lists) if m else np.zeros(part.lists.rows))
                    for m in models
                ],
                1,
            )
        )
        return outcomes.swapaxes(0, 1)

    def evaluate(self, models: dict[str, Model | None]) -> Evaluation:
        named = dict(zip(models, self.outcomes(*models.values()), strict=True))
        return Evaluation.of_outcomes(self.best, {**named, ORACLE: self.oracle}, listed_only=True)
