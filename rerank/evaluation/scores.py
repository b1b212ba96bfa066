"""Corpus scores of ways to pick one row from each list."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rerank.evaluation.tables import table
from rerank.metrics.judged import Judged


@dataclass(frozen=True)
class Score:
    score: float
    length_ratio: float


@dataclass(frozen=True)
class Evaluation:
    """`evaluation["oracle"].score`; printing it gives a table."""

    metric: str
    signature: str
    sentences: int
    systems: dict[str, Score]

    @classmethod
    def of(cls, judged: Judged, picks: Mapping[str, np.ndarray]) -> "Evaluation":
        """Score each system's rows, and the oracle's. An input without a list counts as empty."""
        metric, unanswered = judged.metric, judged.unanswered()
        systems = {}
        for name, rows in {**picks, "oracle": judged.oracle}.items():
            totals = judged.totals(rows) + unanswered
            systems[name] = Score(float(metric.score(totals)), metric.length_ratio(totals))
        return cls(metric.name, judged.signature, len(judged.references[0]), systems)

    def __getitem__(self, system: str) -> Score:
        return self.systems[system]

    def __str__(self) -> str:
        rows = [
            [name, f"{s.score:.2f}", f"{s.length_ratio:.3f}"] for name, s in self.systems.items()
        ]
        return table([["", self.metric, "length ratio"], *rows]) + "\n" + self.signature

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
