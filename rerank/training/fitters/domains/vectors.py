"""A weight vector for each group of lists, shrunk towards the global one."""

from dataclasses import dataclass

import numpy as np

from rerank.data import Dataset, dot_row
from rerank.runtime.kernels import vector_kernel
from rerank.scorers import Domains, Scorer
from rerank.training.fitters.domains.partition import Grouping, Partition
from rerank.training.fitters.linear import LinearFit
from rerank.training.folds import Fold
from rerank.training.optimisers.length import length_vector
from rerank.training.optimisers.line_search import Direction, line_search
from rerank.training.optimisers.state import State
from rerank.training.plans import Plan
from rerank.training.trainer import Trainer

# A group of n lists moves n / (n + prior) of the way from the global weights to its own.
PRIORS = (np.inf, 3000, 1000, 300, 100)
DEFAULT_PRIOR = 1000  # Where nothing checks it
SEARCH_PRIOR = 300  # Held-out lists then decide whether the groups count at all.
_FEWEST_LISTS = 5


@dataclass(frozen=True, eq=False)
class GroupFit:
    linear: LinearFit
    grouping: Grouping
    fixed_base: np.ndarray | None = None  # In place of each fold's linear weights

    def plan(self, prior: float) -> Plan:
        trainer = self.linear.trainer

        def make(fold: Fold) -> Scorer:
            partition = self.grouping(fold)
            if not partition.names:
                return self.linear.plan.fit(fold)
            vectors = self.at_common_length(fold, self.vectors(fold, prior))
            return as_domains(trainer, vectors, partition)

        def score(fold: Fold) -> np.ndarray:
            held = fold.held_of(trainer.judging)
            return grouped_scores(held, self.vectors(fold, prior), self._held_groups(fold))

        return Plan("", make, score, in_threads=trainer.in_threads)

    def vectors(self, fold: Fold, prior: float) -> np.ndarray:
        """[groups + 1, columns], with the global weights first."""
        alone, sizes = fold.once(self, lambda: self._each_alone(fold))
        return alone[0] + (sizes / (sizes + prior))[:, None] * (alone - alone[0])

    def at_common_length(self, fold: Fold, vectors: np.ndarray) -> np.ndarray:
        dataset, groups = self.linear.kept(fold), self._kept_groups(fold)
        has_moved = (vectors != vectors[0]).any()
        if not (self.linear.trainer.settings.fit_length and groups.all() and has_moved):
            return vectors
        return with_common_length(dataset, vectors, grouped_scores(dataset, vectors, groups))

    def _kept_groups(self, fold: Fold) -> np.ndarray:
        groups = self.grouping(fold).groups
        return groups if fold.kept is None else groups[fold.kept]

    def _held_groups(self, fold: Fold) -> np.ndarray:
        trainer, partition = self.linear.trainer, self.grouping(fold)
        if not trainer.validation:
            return partition.groups[fold.held]
        lists, routing = trainer.validation.whole.load(), partition.routing(trainer.scaling.start)
        shares = routing.shares(lists.inputs.known_to(routing.names), lists.ids[fold.held])
        return shares.argmax(axis=1)

    def _each_alone(self, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
        base = self.linear.base(fold) if self.fixed_base is None else self.fixed_base
        groups, count = self._kept_groups(fold), len(self.grouping(fold).names)
        alone, sizes = np.tile(base, (count + 1, 1)), np.bincount(groups, minlength=count + 1)
        for group in range(1, count + 1):
            if sizes[group] >= _FEWEST_LISTS:
                own = self.linear.kept(fold).select(np.flatnonzero(groups == group))
                alone[group] = self._alone(fold, own, base)
        return alone, sizes

    def _alone(self, fold: Fold, dataset: Dataset, base: np.ndarray) -> np.ndarray:
        if not dataset.gains(dataset.whole).any():
            return base
        weights = self.linear.refit(fold, dataset, base)
        # The two can be mixed only on one scale.
        wanted, found = State(base).spread(dataset), State(weights).spread(dataset)
        weights = weights * (wanted / found if wanted and found else 1)
        # A sparse feature that the group never sees has nothing to overrule its global weight.
        seen = np.append(np.ones(dataset.width, bool), dataset.whole.load().sparse.counts() > 0)
        return np.where(seen, weights, base)


def as_domains(trainer: Trainer, vectors: np.ndarray, partition: Partition) -> Domains:
    weights, sharpness = trainer.scaling.weights(vectors[0])
    others = (trainer.scaling.weights(vector, sharpness)[0] for vector in vectors[1:])
    by_name = dict(zip(partition.names, others, strict=True))
    return Domains(weights, sharpness, by_name, partition.router)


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
