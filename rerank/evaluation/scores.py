"""Corpus scores of ways to rank the lists, and how sure their differences are."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from rerank.evaluation.significance import p_value, resampled_scores, sentence_gaps
from rerank.evaluation.tables import Rows, latex_table, table
from rerank.metrics import Metric
from rerank.metrics.judged import Judged

FIRST_BEST, ORACLE = "first-best", "oracle"


@dataclass(frozen=True)
class Score:
    score: float
    length_ratio: float | None
    interval: tuple[float, float] | None = None  # 95%, by bootstrap
    # Against the baseline:
    p_value: float | None = None
    wins: int | None = None
    ties: int | None = None
    losses: int | None = None


@dataclass(frozen=True)
class Evaluation:
    """`evaluation["oracle"].score`; printing it gives a table."""

    metric: str
    signature: str
    sentences: int
    systems: dict[str, Score]
    baseline: str
    higher_is_better: bool
    digits: int
    domains: dict[str, "Evaluation"] = field(default_factory=dict)
    other_metrics: list["Evaluation"] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        judged: Judged,
        scores: Mapping[str, np.ndarray],
        **options: Any,
    ) -> "Evaluation":
        """Score each system's ranking, and the oracle's."""
        rankings = {**scores, ORACLE: judged.oracle}
        outcomes = {name: judged.outcomes(own) for name, own in rankings.items()}
        return cls.of_outcomes(judged, outcomes, **options)

    @classmethod
    def of_outcomes(
        cls,
        judged: Judged,
        answered: Mapping[str, np.ndarray],
        *,
        samples: int = 0,
        seed: int = 0,
        baseline: str | None = None,
        by_domain: bool = False,
        listed_only: bool = False,
    ) -> "Evaluation":
        """An input without a list counts as empty output, unless `listed_only`.

        With bootstrap `samples`, compare each system with the baseline, by default the first.
        """
        metric, unanswered = judged.metric, judged.unanswered()[: 0 if listed_only else None]
        baseline = baseline or next(iter(answered))
        outcomes = {name: np.vstack([own, unanswered]) for name, own in answered.items()}
        signature = judged.signature + (f"|bs:{samples}|seed:{seed}" if samples else "")

        def of_part(part: np.ndarray) -> "Evaluation":
            systems = _scores(
                metric, {name: own[part] for name, own in outcomes.items()}, baseline, samples, seed
            )
            return cls(
                metric.name, signature, len(part), systems, baseline, metric.sign > 0, metric.digits
            )

        whole, labels = of_part(np.arange(len(outcomes[ORACLE]))), judged.lists.inputs.labels
        if not (by_domain and labels):
            return whole
        ids = np.append(judged.lists.ids, judged.unanswered_ids())
        own = np.array([*labels, *[""] * judged.inputs])[ids]
        return replace(
            whole,
            domains={
                name: of_part(np.flatnonzero(own == name))
                for name in sorted(set(own.tolist()) - {""})
            },
        )

    def __getitem__(self, system: str) -> Score:
        return self.systems[system]

    def columns(self, prefix: str = "") -> list[list[str]]:
        """Each kind of figure that there is, under its heading."""
        scores, digits = self.systems.values(), self.digits
        columns = {
            prefix + self.metric: [f"{s.score:.{digits}f}" for s in scores],
            "95% interval": [
                "{:.{n}f} to {:.{n}f}".format(*s.interval, n=digits) if s.interval else ""
                for s in scores
            ],
            "length ratio": [
                "" if s.length_ratio is None else f"{s.length_ratio:.3f}" for s in scores
            ],
            "p": ["" if s.p_value is None else f"{s.p_value:.3f}" for s in scores],
            "wins/ties/losses": [
                "" if s.wins is None else f"{s.wins}/{s.ties}/{s.losses}" for s in scores
            ],
        }
        return [[heading, *cells] for heading, cells in columns.items() if any(cells)]

    def tables(self) -> Iterator[tuple[Rows, str]]:
        """A table and its caption for each metric, and each domain."""
        for own in (self, *self.other_metrics):
            for name, part in {"": own, **own.domains}.items():
                caption = f"{part.sentences:,} inputs" if name else part.signature
                yield list(zip([name, *part.systems], *part.columns(), strict=True)), caption

    def __str__(self) -> str:
        return "\n\n".join(f"{table(rows)}\n{caption}" for rows, caption in self.tables())

    def as_latex(self) -> str:
        return "\n\n".join(latex_table(rows, caption) for rows, caption in self.tables())

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def _scores(
    metric: Metric, outcomes: dict[str, np.ndarray], baseline: str, samples: int, seed: int
) -> dict[str, Score]:
    totals = {name: own.sum(axis=0) for name, own in outcomes.items()}
    scores = {
        name: Score(metric.shown(metric.score(own)), metric.length_ratio(own))
        for name, own in totals.items()
    }
    if not samples:
        return scores
    resampled = dict(
        zip(
            outcomes,
            metric.sign * resampled_scores(metric, list(outcomes.values()), samples, seed),
            strict=True,
        )
    )
    for name, own in resampled.items():
        low, high = np.percentile(own, [2.5, 97.5]).tolist()
        scores[name] = replace(scores[name], interval=(low, high))
        if name != baseline:
            signs = np.sign(sentence_gaps(metric, outcomes[name], outcomes[baseline])).tolist()
            p = p_value(scores[name].score - scores[baseline].score, own - resampled[baseline])
            scores[name] = replace(
                scores[name],
                p_value=p,
                wins=signs.count(1),
                ties=signs.count(0),
                losses=signs.count(-1),
            )
    return scores
