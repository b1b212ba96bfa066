"""Whether a model beats the best that the user already had, and how sure that is."""

from dataclasses import dataclass
from typing import Any

from rerank.metrics import BaseMetric
from rerank.training.problem import Outcome
from rerank.training.selection import difference

_INTERVAL = 1.96  # Standard errors on each side, for 95%
_BEYOND_CHANCE = 1.645  # Chance alone gains this many standard errors one time in twenty.
_TITLES = {"start": "the start weights", "first-best": "the first-best"}


@dataclass(frozen=True)
class Comparison:
    """The model against the best baseline."""

    metric: BaseMetric
    baseline: str
    gain: float
    error: float
    is_held_out: bool
    # In standard errors, the most that fitting noise gains on the lists that were fitted
    allowance: float

    @classmethod
    def of(cls, outcome: Outcome) -> "Comparison":
        validation = outcome.validation
        rival = max(outcome.baselines.plans, key=validation.score)
        statistics = map(validation.statistics, (outcome.plan, rival))
        gain, error = difference(validation.metric, *statistics)
        # d weights fitted to noise gain about √d standard errors, and seldom more than √2d.
        allowance = 0.0 if validation.is_held_out else (2 * outcome.free_weights) ** 0.5
        return cls(validation.metric, rival.name, gain, error, validation.is_held_out, allowance)

    @property
    def improved(self) -> bool:
        return self.gain > (_BEYOND_CHANCE + self.allowance) * self.error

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
