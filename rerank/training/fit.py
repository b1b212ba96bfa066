"""What every method shares: cross-validation, early stopping, averaging, polish and history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, cast

import numpy as np
from msgspec.structs import replace

from rerank.progress import progress
from rerank.scorers.network import Anchors, Network, anchor_rows
from rerank.settings import Plan, Settings
from rerank.training.length import length_corrector
from rerank.training.methods import mert
from rerank.training.problem import Corpus, Method, Problem, Step
from rerank.training.scaling import Scaling
from rerank.training.selection import (
    Choice,
    Kind,
    best_step,
    cross_validate,
    fold_numbers,
    last_step,
    run,
    split,
)

# With more lists than this for each weight, the penalty makes no measurable difference.
_PLENTY_PER_WEIGHT = 100
_FEWEST_PER_FOLD = 10
_CLEAR_GAIN = 5  # Standard errors. Fitting alone gains a few on the lists that were fitted.
_SHARES = np.array([0, 0.25, 0.5, 0.75, 1])


@dataclass
class Trainer(Generic[Kind]):
    """One training run. It selects by `validation` if there is any, and otherwise by `problem`."""

    method: Method
    problem: Kind
    validation: Corpus | None
    scaling: Scaling
    settings: Settings
    # Scaled weights that the user already had, and that the result must clearly beat
    baseline: np.ndarray | None = None
    share: float = 1.0  # How far the result moved from those
    history: list[dict[str, Any]] = field(default_factory=list)
    choices: dict[str, Choice] = field(default_factory=dict)  # By phase
    seed_scores: list[float] = field(default_factory=list)

    def fit(self, start: np.ndarray) -> Step:
        """`start` and the result are in scaled units."""
        start = self.problem.softened(start)
        settings = self.plan_for(start)
        choice = self.choices.get("linear")
        step = self._phase("linear", start, settings, choice)
        if settings.polish:
            step = self._polish(step)
        if self.baseline is not None and self._is_doubtful(step, self.baseline):
            step = self._shrunk(step, start, self.baseline)
        if settings.scorer == "mlp":
            step = self._add_network(step, start, settings)
        return step

    def plan_for(self, start: np.ndarray) -> Plan:
        """Settle the epochs and the penalty, once."""
        given = self.settings
        penalty = self.method.penalty if given.penalty is None else given.penalty
        plan = Plan.of(given, given.epochs or self.method.epochs, penalty)
        if given.penalty is None and self._needs_penalty(len(start)):
            if "linear" not in self.choices:
                starts, penalties = (
                    [self.problem.softened(start)] * plan.folds,
                    self.method.penalties,
                )
                self.choices["linear"] = cross_validate(
                    self.method, self.problem, starts, plan, penalties
                )
            return replace(plan, penalty=self.choices["linear"].penalty)
        return plan

    def refit(self, problem: Corpus, start: np.ndarray) -> np.ndarray:
        """Linear weights for some of the lists, trained as for all, but from a good start."""
        plan, choice = replace(self.plan_for(start), restarts=0), self.choices.get("linear")
        steps = run(self.method, problem, problem.softened(start), plan)
        return last_step(islice(steps, choice.steps if choice else None), start).weights

    def score(self, step: Step) -> float:
        return (self.validation or self.problem).score(step)

    def can_fold(self) -> bool:
        return len(self.problem) >= _FEWEST_PER_FOLD * self.settings.folds

    def _needs_penalty(self, weights: int) -> bool:
        scarce = len(self.problem) < _PLENTY_PER_WEIGHT * weights
        return bool(self.method.penalties) and scarce and self.can_fold()

    def _phase(self, name: str, start: np.ndarray, settings: Plan, choice: Choice | None) -> Step:
        """Train with each seed, and average."""
        seeds = range(settings.seed, settings.seed + settings.seeds)
        steps = [
            self._one_seed(name, start, replace(settings, seed=seed), choice) for seed in seeds
        ]
        if len(steps) == 1:
            return steps[0]
        self.seed_scores = [self.score(step) for step in steps]
        mean = _average(steps, self.problem)
        if settings.fit_length:
            mean = length_corrector(self.problem)(mean)
        return mean

    def _one_seed(
        self, name: str, start: np.ndarray, settings: Plan, choice: Choice | None
    ) -> Step:
        steps = run(self.method, self.problem, start, settings)
        total = settings.epochs if self.method.stops_early else settings.restarts + 1
        if choice and not self.validation:
            logged = self._logged(name, settings, islice(steps, choice.steps), choice.steps)
            return last_step((step for step, _ in logged), start)
        patience = settings.patience if self.validation and self.method.stops_early else None
        return best_step(self._logged(name, settings, steps, total), patience) or Step(start)

    def _logged(
        self, phase: str, settings: Settings, steps: Iterator[Step], total: int | None
    ) -> Iterator[tuple[Step, float]]:
        """Each step with the score to select by, noted in the history and the progress bar."""
        with progress(settings, f"{settings.method}, {phase}", total=total) as bar:
            for epoch, step in enumerate(steps, start=1):
                scores = {"train": self.problem.score(step)}
                if self.validation:
                    scores["validation"] = self.validation.score(step)
                where = {"phase": phase, "seed": settings.seed, "epoch": epoch}
                metric = self.problem.metric
                self.history.append(
                    where | step.notes | {n: metric.shown(s) for n, s in scores.items()}
                )
                bar.set_postfix({name: metric.text(score) for name, score in scores.items()}, False)
                bar.update()
                yield step, scores.get("validation", scores["train"])

    def _is_doubtful(self, step: Step, baseline: np.ndarray) -> bool:
        """Whether a gain on the training lists may be no gain on others."""
        if self.validation or not self.can_fold():
            return False
        if choice := self.choices.get("linear"):
            return choice.score <= self.problem.score(Step(baseline))
        ours, theirs = map(self.problem.outcomes_under, (step, Step(baseline)))
        return self.problem.metric.compare_outcomes(ours, theirs)[1] < _CLEAR_GAIN

    def _shrunk(self, step: Step, start: np.ndarray, baseline: np.ndarray) -> Step:
        """Go from `baseline` towards `step` as far as held-out folds gain by it."""

        def between(problem: Corpus, weights: np.ndarray) -> np.ndarray:
            near = problem.softened(baseline) * problem.spread(Step(weights))
            return near + _SHARES[:, None] * (weights - near)

        numbers, totals = fold_numbers(len(self.problem), self.settings), []
        for fold in range(self.settings.folds):
            kept, held = split(self.problem, numbers == fold)
            totals.append(
                [held.totals_under(Step(w)) for w in between(kept, self.refit(kept, start))]
            )
        best = int(self.problem.metric.score(np.sum(totals, axis=0)).argmax())
        self.share = float(_SHARES[best])
        return Step(between(self.problem, step.weights)[best])

    def _polish(self, step: Step) -> Step:
        problem = cast(Problem, self.problem)
        directions = mert.search_directions(problem, self.settings)
        polished = mert.climb(problem, step.weights, directions, mert.METHOD.epochs)
        [(_, score)] = self._logged("polish", self.settings, iter([polished]), 1)
        return polished if score > self.score(step) else step

    def _add_network(self, linear: Step, start: np.ndarray, settings: Plan) -> Step:
        """Train a network on top of `linear`, and keep it only if held-out lists show a gain."""
        raw = self.scaling.unscaled(linear.weights)[: self.problem.width]
        rows = self.problem.parts.joined(
            lambda part: anchor_rows(part.judged.lists.dense, part.offsets, raw)
        )
        anchors = Anchors.of(rows, raw, self.scaling.transform)
        self.problem = self.problem.anchored(anchors)
        self.validation = self.validation and self.validation.anchored(anchors)
        choice = None
        if self.settings.penalty is None and self.can_fold():
            starts, linear_score = self._linear_folds(start)
            penalties = self.method.network_penalties
            choice = self.choices["mlp"] = cross_validate(
                self.method, self.problem, starts, settings, penalties
            )
            if choice.score <= linear_score:
                return linear
            settings = replace(settings, penalty=choice.penalty)
        step = self._phase("mlp", self.problem.softened(linear.weights), settings, choice)
        return step if self.score(step) > self.score(linear) else linear

    def _linear_folds(self, start: np.ndarray) -> tuple[list[np.ndarray], float]:
        """For each fold, linear weights that have not seen it; and their held-out score."""
        numbers, weights, totals = fold_numbers(len(self.problem), self.settings), [], []
        for fold in range(self.settings.folds):
            kept, held = split(self.problem.without_network(), numbers == fold)
            weights.append(kept.softened(self.refit(kept, start)))
            totals.append(held.totals_under(Step(weights[-1])))
        return weights, float(self.problem.metric.score(np.sum(totals, axis=0)))


def _average(steps: Sequence[Step], problem: Corpus) -> Step:
    """The mean of the scores, each first brought to the same deviation."""
    deviations = np.array([problem.spread(step) or 1 for step in steps])
    shares = deviations.mean() / deviations / len(steps)
    weights = shares @ np.stack([step.weights for step in steps])
    networks = [
        (share, step.network) for share, step in zip(shares, steps, strict=True) if step.network
    ]
    return Step(weights, Network.summed(networks) if networks else None)
