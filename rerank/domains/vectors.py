"""A weight vector for each group of lists, shrunk towards the global one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rerank.data import Dataset, dot_row
from rerank.runtime.kernels import vector_kernel
from rerank.training.length import length_vector
from rerank.training.line_search import Direction, line_search
from rerank.training.state import State
from rerank.training.trainer import Trainer

# A group of n lists moves n / (n + prior) of the way from the global weights to its own.
PRIORS = (30_000, 3000, 1000, 300, 100)
DEFAULT_PRIOR = 1000
_FEWEST_LISTS = 5

# Given the positions of the lists to learn from, each list's group: from 1, or 0 for none.
Grouping = Callable[[np.ndarray], np.ndarray]


def group_vectors(
    trainer: Trainer, dataset: Dataset, base: np.ndarray, groups: np.ndarray, count: int
) -> Callable[[float], np.ndarray]:
    """Fits each group alone. Returns a function from a prior to [groups + 1, columns]."""
    alone, sizes = np.tile(base, (count + 1, 1)), np.bincount(groups, minlength=count + 1)
    for group in range(1, count + 1):
        if sizes[group] >= _FEWEST_LISTS:
            alone[group] = _fit_group(
                trainer, dataset.select(np.flatnonzero(groups == group)), base
            )
    return lambda prior: base + (sizes / (sizes + prior))[:, None] * (alone - base)


def _fit_group(trainer: Trainer, dataset: Dataset, base: np.ndarray) -> np.ndarray:
    if not dataset.gains(dataset.whole).any():
        return base
    weights = trainer.refit(dataset, base)
    # The two can be mixed only on one scale.
    wanted, found = State(base).spread(dataset), State(weights).spread(dataset)
    weights = weights * (wanted / found if wanted and found else 1)
    # A sparse feature that the group never sees has nothing to overrule its global weight.
    seen = np.append(np.ones(dataset.width, bool), dataset.whole.load().sparse.counts() > 0)
    return np.where(seen, weights, base)


def grouped_scores(dataset: Dataset, vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    lists = dataset.whole.load()
    scores, features = np.empty(lists.rows), (lists.dense, lists.sparse.arrays)
    _score_groups(features, lists.offsets, vectors, groups, scores)
    return scores


@vector_kernel
def _score_groups(
    features: tuple,
    offsets: np.ndarray,
    vectors: np.ndarray,
    groups: np.ndarray,
    scores: np.ndarray,
) -> None:
    for index in range(len(groups)):
        vector = vectors[groups[index]]
        for row in range(offsets[index], offsets[index + 1]):
            scores[row] = dot_row(features, row, vector)


def with_common_length(dataset: Dataset, vectors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each group found its own best length. Move them all together to the whole corpus's."""
    result, direction = (
        vectors.copy(),
        Direction.of(lists := dataset.whole.load(), length_vector(dataset)),
    )
    result[1:, : dataset.width] += line_search(lists, scores, direction)[0] * direction.vector
    return result


@dataclass(frozen=True)
class Trial:
    """How a grouping did on held-out lists, at its best prior."""

    prior: float
    score: float
    gain: float  # Over one vector
    standard_errors: float  # The same gain, in units of its uncertainty
    list_statistics: np.ndarray  # [lists, statistics]


def cross_validate_groupings(
    trainer: Trainer, base: np.ndarray, groupings: Mapping[int, Grouping], *, refit_base: bool
) -> dict[int, Trial]:
    """Try each grouping, keyed by its number of groups."""
    dataset, metric = trainer.dataset, trainer.dataset.metric
    trainer.shortlist(base if refit_base else None)
    plain = np.empty((len(dataset), metric.width))
    list_statistics = {count: np.empty((len(PRIORS), *plain.shape)) for count in groupings}
    for kept, held, is_held in trainer.short_folds("cross-validating domains"):
        start = trainer.refit(kept, base) if refit_base else base
        plain[is_held] = State(start).list_statistics(held)
        trial = partial(_held_outcomes, trainer, start, kept, held, is_held)
        found = trainer.together([partial(trial, item) for item in groupings.items()], kept, held)
        for count, by_prior in zip(groupings, found, strict=True):
            list_statistics[count][:, is_held] = by_prior

    def best_trial(by_prior: np.ndarray) -> Trial:
        best = (scores := metric.score(by_prior.sum(axis=1))).argmax()
        gain, errors = metric.compare_statistics(by_prior[best], plain)
        return Trial(PRIORS[best], scores[best], gain, errors, by_prior[best])

    return {count: best_trial(by_prior) for count, by_prior in list_statistics.items()}


def _held_outcomes(
    trainer: Trainer,
    base: np.ndarray,
    kept: Dataset,
    held: Dataset,
    is_held: np.ndarray,
    grouping: tuple[int, Grouping],
) -> list[np.ndarray]:
    """For each prior."""
    groups = grouping[1](np.flatnonzero(~is_held))
    vectors = group_vectors(trainer, kept, base, groups[~is_held], grouping[0])
    scores = (grouped_scores(held, vectors(prior), groups[is_held]) for prior in PRIORS)
    return list(map(held.whole.load().list_statistics, scores))
