"""Corpus scores of ways to rank the lists, and how sure their differences are."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from rerank.data import Lists
from rerank.evaluation.significance import p_value, resampled_scores, sentence_gaps
from rerank.evaluation.tables import Rows, latex_table, table
from rerank.metrics import BaseMetric, signature_of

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
    worth: float | None = None  # Of a system's voice: what the model loses without it


@dataclass(frozen=True, repr=False)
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
        lists: Lists,
        list_statistics: Mapping[str, np.ndarray],
        *,
        samples: int = 0,
        seed: int = 0,
        baseline: str | None = None,
        labels: np.ndarray | None = None,
    ) -> "Evaluation":
        """From each system's [inputs, statistics], as `lists` were judged. With bootstrap
        `samples`, compare each with the baseline, by default the first. `labels` split the
        inputs."""
        metric, baseline = lists.metric, baseline or next(iter(list_statistics))
        signature = signature_of(lists) + (f"|bs:{samples}|seed:{seed}" if samples else "")

        def of_part(part: Any) -> "Evaluation":
            chosen = {name: values[part] for name, values in list_statistics.items()}
            systems, count = _scores(metric, chosen, baseline, samples, seed), len(chosen[baseline])
            return cls(
                metric.name, signature, count, systems, baseline, metric.sign > 0, metric.digits
            )

        names = () if labels is None else sorted(set(labels.tolist()) - {""})
        return replace(of_part(slice(None)), domains={n: of_part(labels == n) for n in names})

    def __getitem__(self, system: str) -> Score:
        return self.systems[system]

    def columns(self, prefix: str = "") -> list[list[str]]:
        """Each kind of figure that there is, under its heading."""
        scores, digits = self.systems.values(), self.digits
        span = f"{{:.{digits}f}} to {{:.{digits}f}}"
        columns = {
            prefix + self.metric: [f"{s.score:.{digits}f}" for s in scores],
            "95% interval": [span.format(*s.interval) if s.interval else "" for s in scores],
            "length ratio": [_cell("{:.3f}", s.length_ratio) for s in scores],
            "p": [_cell("{:.3f}", s.p_value) for s in scores],
            "wins/ties/losses": [_cell("{}/{}/{}", s.wins, s.ties, s.losses) for s in scores],
            "worth to the model": [_cell(f"{{:+.{digits}f}}", s.worth) for s in scores],
        }
        return [[heading, *cells] for heading, cells in columns.items() if any(cells)]

    def tables(self) -> Iterator[tuple[Rows, str]]:
        """A table and its caption for each metric, and each domain."""
        for values in (self, *self.other_metrics):
            for name, part in {"": values, **values.domains}.items():
                caption = f"{part.sentences:,} inputs" if name else part.signature
                yield list(zip([name, *part.systems], *part.columns(), strict=True)), caption

    def __repr__(self) -> str:
        return "\n\n".join(f"{table(rows)}\n{caption}" for rows, caption in self.tables())

    def as_latex(self) -> str:
        return "\n\n".join(latex_table(rows, caption) for rows, caption in self.tables())

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def _cell(form: str, *values: float | None) -> str:
    return "" if None in values else form.format(*values)


def _scores(
    metric: BaseMetric,
    list_statistics: dict[str, np.ndarray],
    baseline: str,
    samples: int,
    seed: int,
) -> dict[str, Score]:
    totals = {name: values.sum(axis=0) for name, values in list_statistics.items()}
    scores = {
        name: Score(metric.shown(metric.score(values)), metric.length_ratio(values))
        for name, values in totals.items()
    }
    if not samples:
        return scores
    draws = metric.sign * resampled_scores(metric, list(list_statistics.values()), samples, seed)
    resampled = dict(zip(list_statistics, draws, strict=True))
    for name, values in resampled.items():
        low, high = np.percentile(values, [2.5, 97.5]).tolist()
        scores[name] = replace(scores[name], interval=(low, high))
        if name != baseline:
            signs = np.sign(
                sentence_gaps(metric, list_statistics[name], list_statistics[baseline])
            ).tolist()
            p = p_value(scores[name].score - scores[baseline].score, values - resampled[baseline])
            wins, ties, losses = map(signs.count, (1, 0, -1))
            scores[name] = replace(scores[name], p_value=p, wins=wins, ties=ties, losses=losses)
    return scores
