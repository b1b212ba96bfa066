"""Whether a model beats the best that the user already had, and how sure that is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rerank.data import Shard
from rerank.evaluation.significance import difference
from rerank.metrics import BaseMetric
from rerank.training.folds import RUNS
from rerank.training.plans import CrossValidation, Plan
from rerank.training.problem import Outcome

_INTERVAL = 1.96  # Standard errors on each side, for 95%
BEYOND_CHANCE = 1.645  # Chance alone gains this many standard errors one time in twenty.
_UNMISTAKABLE = 4  # Chance never does.
_TITLES = {"start": "the start weights", "first-best": "the first-best"}


@dataclass(frozen=True)
class Comparison:
    """The model against the best baseline."""

    metric: BaseMetric
    baseline: str
    gain: float
    error: float
    improved: bool
    is_held_out: bool

    @classmethod
    def of(cls, outcome: Outcome) -> "Comparison":
        validation = outcome.validation
        rival = max(outcome.baselines.plans, key=validation.score)
        statistics = list(map(validation.statistics, (outcome.plan, rival)))
        composed = outcome.composed if outcome.composed and outcome.composed.composer else None
        if composed:
            statistics[0] = composed.statistics
        gain, error = difference(validation.metric, *statistics)
        # Neighbours that share a document tell less than as many unrelated lists would.
        starts = np.unique(np.arange(RUNS) * len(statistics[0]) // RUNS)
        by_runs = (np.add.reduceat(own, starts) for own in statistics)
        error = max(error, difference(validation.metric, *by_runs)[1])
        # d weights fitted to noise gain about √d standard errors, and seldom more than √2d.
        allowance = 0.0 if validation.is_held_out else (2 * outcome.free_weights) ** 0.5
        improved = gain > (BEYOND_CHANCE + allowance) * error
        if improved and validation.is_held_out and gain < _UNMISTAKABLE * error:
            improved = (composed and composed.is_sure) or _follows_gains(validation, outcome.plan)
        return cls(validation.metric, rival.name, gain, error, improved, validation.is_held_out)

    @property
    def interval(self) -> tuple[float, float]:
        return self.gain - _INTERVAL * self.error, self.gain + _INTERVAL * self.error

    def as_dict(self) -> dict[str, Any]:
        figures = {"gain": self.gain, "interval": list(self.interval), "improved": self.improved}
        return {"baseline": self.baseline, **figures, "held_out": self.is_held_out}

    def __str__(self) -> str:
        name, digits = self.metric.name, self.metric.digits
        against = _TITLES.get(self.baseline, self.baseline)
        if not self.is_held_out:
            lead = f"{abs(self.gain):.{digits}f} {'better' if self.gain >= 0 else 'worse'}"
            figure = f"On the training lists, {name} is {lead} than for {against}."
            if self.improved:
                return f"{figure} Fitting alone does not explain that."
            return (
                f"{figure} Fitting alone could explain that, so this is NOT a proven improvement."
            )
        low, high = (f"{end:+.{digits}f}" for end in self.interval)
        unit = f"{name} saved" if self.metric.sign < 0 else name
        figure = f"{self.gain:+.{digits}f} {unit} (95% interval {low} to {high})"
        if self.improved:
            return f"Training improved on {against}, with a held-out gain of {figure}."
        return f"Training did NOT clearly improve on {against}; the held-out gain is {figure}."


def _follows_gains(validation: CrossValidation, plan: Plan) -> bool:
    """Whether out-of-fold scores rise with the gains over all rows, beyond chance.

    Folds share most of their training lists, so on noise their picks are lucky together more often
    than one time in twenty. All the rows tell luck from learning far better than the top ones do.
    """
    dataset, scores = validation.judging, validation.scores(plan)
    dataset.gain_unit  # noqa: B018 (all processes must work it out together)

    def covariances(shard: Shard) -> np.ndarray:
        lists, start = shard.load(), dataset.offsets[shard.first]
        gains, found = lists.centred(dataset.gains(shard)), []
        for own in map(lists.centred, scores[:, start : start + lists.rows]):
            found.append(lists.means(own * gains) / np.sqrt(lists.means(own**2)).clip(min=1e-30))
        return np.mean(found, axis=0)

    values = np.concatenate(dataset.over_shards(covariances))
    return bool(values.mean() > _INTERVAL * values.std() / len(values) ** 0.5)
