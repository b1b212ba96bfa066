"""Corpus scores of ways to rank the lists."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rerank.evaluation.tables import table
from rerank.metrics.judged import Judged


@dataclass(frozen=True)
class Score:
    score: float
    length_ratio: float | None


@dataclass(frozen=True)
class Evaluation:
    """`evaluation["oracle"].score`; printing it gives a table."""

    metric: str
    signature: str
    sentences: int
    systems: dict[str, Score]
    higher_is_better: bool
    digits: int

    @classmethod
    def of(cls, judged: Judged, scores: Mapping[str, np.ndarray]) -> "Evaluation":
        """Score each system's ranking, and the oracle's. Inputs without lists count as empty."""
        metric, unanswered = judged.metric, judged.unanswered().sum(axis=0)
        systems = {}
        for name, own in {**scores, "oracle": judged.oracle}.items():
            totals = judged.outcomes(own).sum(axis=0) + unanswered
            systems[name] = Score(metric.shown(metric.score(totals)), metric.length_ratio(totals))
        return cls(
            metric.name, judged.signature, judged.inputs, systems, metric.sign > 0, metric.digits
        )

    def columns(self, prefix: str = "") -> list[list[str]]:
        """The scores and any length ratios, each under its heading."""
        scores = self.systems.values()
        ratios = [f"{own.length_ratio:.3f}" for own in scores if own.length_ratio is not None]
        first = [prefix + self.metric, *(f"{own.score:.{self.digits}f}" for own in scores)]
        return [first, ["length ratio", *ratios]] if ratios else [first]

    def __getitem__(self, system: str) -> Score:
        return self.systems[system]

    def __str__(self) -> str:
        return (
            table(list(zip(["", *self.systems], *self.columns(), strict=True)))
            + "\n"
            + self.signature
        )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
