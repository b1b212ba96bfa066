"""A weight vector for each group of lists, shrunk towards the global one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rerank.metrics import Metric
from rerank.progress import progress
from rerank.training.fit import Trainer
from rerank.training.length import length_vector
from rerank.training.line_search import Direction, line_search
from rerank.training.problem import Problem, Step
from rerank.training.selection import fold_numbers, split

# A group of n lists moves n / (n + prior) of the way from the global weights to its own.
PRIORS = (30_000, 3000, 1000, 300, 100)
DEFAULT_PRIOR = 1000
_FEWEST_LISTS = 5

# Given the positions of the lists to learn from, each list's group: from 1, or 0 for none.
Grouping = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Vectors:
    base: np.ndarray  # [columns]
    own: np.ndarray  # [groups + 1, columns], each fitted to its group alone
    sizes: np.ndarray  # [groups + 1]

    @classmethod
    def fit(
        cls,
        trainer: Trainer[Problem],
        problem: Problem,
        base: np.ndarray,
        groups: np.ndarray,
        count: int,
    ) -> "Vectors":
        own, sizes = np.tile(base, (count + 1, 1)), np.bincount(groups, minlength=count + 1)
        for group in range(1, count + 1):
            if sizes[group] >= _FEWEST_LISTS:
                own[group] = _fit_group(
                    trainer, problem.select(np.flatnonzero(groups == group)), base
                )
        return cls(base, own, sizes)

    def shrunk(self, prior: float) -> np.ndarray:
        """[groups + 1, columns], the global weights first."""
        return self.base + (self.sizes / (self.sizes + prior))[:, None] * (self.own - self.base)


def _fit_group(trainer: Trainer[Problem], problem: Problem, base: np.ndarray) -> np.ndarray:
    if not problem.gains.any():
        return base
    own = trainer.refit(problem, base)
    # The two can be mixed only on one scale.
    wanted, found = (problem.spread(Step(weights)) for weights in (base, own))
    own = own * (wanted / found if wanted and found else 1)
    # A sparse feature that the group never sees has nothing to overrule its global weight.
    seen = np.bincount(problem.sparse.columns, minlength=len(base) - problem.width) > 0
    return np.where(np.append(np.ones(problem.width, bool), seen), own, base)


def grouped_scores(problem: Problem, vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    scores = np.empty(len(problem.dense))
    for group in np.unique(groups):
        rows = np.repeat(groups == group, problem.sizes)
        scores[rows] = problem.scores(Step(vectors[group]))[rows]
    return scores


def with_common_length(problem: Problem, vectors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each group found its own best length. Move them all together to the whole corpus's."""
    result, direction = vectors.copy(), Direction.of(problem, length_vector(problem))
    result[1:, : problem.width] += line_search(problem, scores, direction)[0] * direction.vector
    return result


@dataclass(frozen=True)
class Trial:
    """How a grouping did on held-out lists, at its best prior."""

    prior: float
    score: float
    gain: float  # Over one vector
    standard_errors: float  # The same gain, in units of its uncertainty


def cross_validate_groupings(
    trainer: Trainer[Problem],
    base: np.ndarray,
    groupings: Mapping[int, Grouping],
    *,
    refit_base: bool,
) -> dict[int, Trial]:
    """Try each grouping, keyed by its number of groups."""
    problem, settings = trainer.problem, trainer.settings
    numbers = fold_numbers(len(problem), settings)
    plain = np.empty((len(problem), problem.metric.width))
    outcomes = {count: {prior: plain.copy() for prior in PRIORS} for count in groupings}
    with progress(
        settings, "cross-validating domains", total=settings.folds * len(groupings)
    ) as bar:
        for fold in range(settings.folds):
            is_held = numbers == fold
            kept, held = split(problem, is_held)
            start = trainer.refit(kept, base) if refit_base else base
            plain[is_held] = held.outcomes(held.scores(Step(start)))
            for count, grouping in groupings.items():
                groups = grouping(np.flatnonzero(~is_held))
                vectors = Vectors.fit(trainer, kept, start, groups[~is_held], count)
                for prior, own in outcomes[count].items():
                    scores = grouped_scores(held, vectors.shrunk(prior), groups[is_held])
                    own[is_held] = held.outcomes(scores)
                bar.update()
    return {count: _best_trial(problem.metric, own, plain) for count, own in outcomes.items()}


def _best_trial(metric: Metric, outcomes: Mapping[int, np.ndarray], plain: np.ndarray) -> Trial:
    scores = {prior: float(metric.score(own.sum(axis=0))) for prior, own in outcomes.items()}
    prior = max(scores, key=scores.__getitem__)
    return Trial(prior, scores[prior], *metric.compare_outcomes(outcomes[prior], plain))
