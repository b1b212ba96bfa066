"""Fitting linear weights, on which every other scorer builds."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from rerank.data import Dataset
from rerank.scorers import Scorer
from rerank.training.baselines import Guard
from rerank.training.fitters.fitter import Fitter
from rerank.training.folds import Fold
from rerank.training.methods import mert
from rerank.training.optimisers.state import State, at_unit_variance
from rerank.training.plans import CrossValidation, Plan
from rerank.training.prepare.pruning import is_deep, pruned, without_sparse
from rerank.training.selection import choice, in_proportion
from rerank.training.trainer import Trainer

_CHECKPOINTS = 4  # Counts of epochs to try: all of them, a half, a quarter and so on


class Setting(NamedTuple):
    options: Any  # The method's
    steps: int | None = None  # The most of its steps to take


def open_penalties(trainer: Trainer) -> tuple[float, ...]:
    """Those that are left for held-out lists to choose among."""
    if trainer.is_named("penalty") or not trainer.method.penalties:
        return ()
    has_effect = trainer.method.penalises_dense or trainer.scaling.names
    return trainer.method.penalties if has_effect else (trainer.options.penalty,)


@dataclass(frozen=True, eq=False)
class LinearFit:
    trainer: Trainer
    validation: CrossValidation
    guard: Guard = field(default_factory=Guard)
    penalties: tuple[float, ...] = ()  # To choose among, with the number of epochs
    name: str = "linear"
    like: "LinearFit | None" = None  # Whose settings it takes, in place of choosing its own

    @cached_property
    def plan(self) -> Plan:
        return self.guard(self.validation, self.trained)

    @cached_property
    def trained(self) -> Plan:
        """Without regard to the baselines."""

        def make(fold: Fold) -> Scorer:
            return self.trainer.linear(self._weights(fold))

        def score(fold: Fold) -> np.ndarray:
            return self.held_scores(State(self._weights(fold)), fold)

        if self._settings and not self.trainer.settings.polish:
            # Their average stands for a fit at their mean, which would cost as much again.
            return Plan(self.name, make, self._average.score)
        return Plan(self.name, make, score, in_threads=self.trainer.in_threads)

    def base(self, fold: Fold) -> np.ndarray:
        """The scaled weights of `plan`."""
        return fold.once((self, "base"), lambda: self.trainer.scaled(self.plan.fit(fold)))

    def kept(self, fold: Fold) -> Dataset:
        """The many fits of a cross-validation need only the rows that have a chance."""
        return self.trainer.dataset if fold.is_final else fold.kept_of(self.likely_rows)

    def held_scores(self, state: State, fold: Fold) -> np.ndarray:
        return np.concatenate(fold.held_of(self.trainer.judging).over_shards(state.scores))

    def setting(self, fold: Fold) -> Setting:
        """The mean of the settings that held-out lists support. Where two nearly tie, rounding
        could flip a pick, but hardly moves this."""
        if self.like:
            return self.like.setting(fold)
        if not self._settings:
            return Setting(self.trainer.options)
        assert self._average.parts
        shares, plans = zip(*self._average.parts(fold), strict=True)
        options, steps = zip(*map(self._settings.__getitem__, plans), strict=True)
        floor = 1e-3 * max(self.penalties) or 1  # So that a penalty of 0 has a logarithm
        logs = np.log([own.penalty + floor for own in options])
        penalty = float(f"{max(0.0, np.exp(logs @ shares) - floor):.2g}")
        mean_steps = steps[0] and round(float(np.dot(steps, shares)))
        return Setting(replace(self.trainer.options, penalty=penalty), mean_steps)

    def refit(self, fold: Fold, dataset: Dataset, start: np.ndarray) -> np.ndarray:
        """Weights for some of a fold's lists, trained as for all of them, but from a good start."""
        start, (options, steps) = at_unit_variance(start, dataset), self.setting(fold)
        if self.trainer.scaling.names and self.trainer.method.penalties:
            # Sparse weights fit a part's accidents sooner, so their penalty grows as it shrinks.
            penalty = options.penalty * len(self.kept(fold)) / len(dataset)
            options = replace(options, penalty=penalty)
        return self.trainer.quick_fit(dataset, start, options, steps)

    @cached_property
    def likely_rows(self) -> Dataset:
        """Only dense weights may pick them, since sparse ones that were fitted to a list would
        give its best rows away."""
        trainer, dataset = self.trainer, self.trainer.dataset
        if not (trainer.method.prunes and is_deep(dataset, trainer.scaling.deviation)):
            return dataset
        if not (self.penalties or trainer.scaling.names):  # That is the final fit.
            return pruned(dataset, self._weights(self.validation.final))
        plain = dataset.map(without_sparse)
        start = at_unit_variance(trainer.start[: plain.width], plain)
        return pruned(dataset, trainer.quick_fit(plain, start, trainer.options))

    @cached_property
    def _settings(self) -> dict[Plan, Setting]:
        """Validation lists choose the epoch as training goes."""
        trainer, counts = self.trainer, [None]
        if self.penalties and not trainer.validation:
            halves = (trainer.options.epochs >> power for power in range(_CHECKPOINTS))
            counts = list(filter(None, halves))
        settings = [
            Setting(replace(trainer.options, penalty=penalty), count)
            for count in counts
            for penalty in self.penalties
        ]
        if len(settings) == 1:
            return {}
        return {self._plan_for(setting): setting for setting in settings}

    @cached_property
    def _average(self) -> Plan:
        return choice(self.validation, list(self._settings), in_proportion)

    def _plan_for(self, setting: Setting) -> Plan:
        trainer, options = self.trainer, setting.options

        def state(fold: Fold) -> State:
            states = partial(trainer.best_so_far, self.kept(fold), options)
            return fold.once((trainer, options), states)[: setting.steps][-1]

        return Plan(
            "",
            lambda fold: trainer.linear(state(fold).weights),
            lambda fold: self.held_scores(state(fold), fold),
            in_threads=trainer.in_threads,
        )

    def _weights(self, fold: Fold) -> np.ndarray:
        trainer, setting = self.trainer, self.setting(fold)

        def fitted() -> np.ndarray:
            if not trainer.scaling.deviation.any():
                return trainer.start
            if fold.is_final:
                return self._final_weights(setting)
            weights = trainer.best_so_far(self.kept(fold), *setting)[-1].weights
            return _polished(trainer, self.kept(fold), weights).weights

        return fold.once((trainer, setting), fitted)

    def _final_weights(self, setting: Setting) -> np.ndarray:
        trainer, dataset, start = self.trainer, self.trainer.dataset, State(self.trainer.start)
        if self._settings and not trainer.settings.search:
            trainer.log.remarks.append(f"Held-out lists chose penalty {setting.options.penalty:g}.")
        states = [
            trainer.run(self.name, trainer.steps(dataset, start, options), options, setting.steps)
            for options in trainer.seeded(setting.options)
        ]
        state = states[0]
        if len(states) > 1:
            mean = State(trainer.seed_factors(states) @ np.stack([own.weights for own in states]))
            state = next(trainer.at_best_length(dataset, iter([mean])))
        if trainer.settings.polish:
            polished = iter([_polished(trainer, dataset, state.weights)])
            state = max(state, trainer.run("polish", polished, trainer.options), key=trainer.score)
        return state.weights


def _polished(trainer: Trainer, dataset: Dataset, weights: np.ndarray) -> State:
    if not trainer.settings.polish:
        return State(weights)
    options = mert.Options(seed=trainer.options.seed, restarts=0)
    return mert.climb(dataset, weights, mert.search_directions(dataset, options), options.epochs)


FITTER: Fitter = Fitter(
    "linear weights",
    lambda linear: linear.plan,
    options=("polish", "seeds"),
    gives_weights=True,
    takes_shards=True,
    needs_folds=False,
)
