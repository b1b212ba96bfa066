"""The lists and settings of one training, and what its plans come to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rerank.data import Dataset, Weights
from rerank.features.annotator import Annotator
from rerank.features.spec import FeatureSpec
from rerank.scorers import Linear, Model
from rerank.settings import Settings
from rerank.training.baselines import START, Baselines
from rerank.training.fitters.fitter import Fitter
from rerank.training.folds import FEWEST_HELD, Fold, k_folds, validation_folds
from rerank.training.plans import CrossValidation, Plan
from rerank.training.trainer import Log

if TYPE_CHECKING:
    from rerank.scorers.composer import Composer

_ENOUGH_HELD, _MOST_REPEATS = 400, 2  # With fewer lists, the folds are drawn again.


@dataclass(frozen=True)
class Problem:
    sets: list[Dataset]  # The training lists, and any validation lists
    start: Weights  # For every dense feature; 0 where the user gave none
    given: Model | None  # What the user gave
    is_ordered: bool  # Whether rows came in a decoder's order
    final: Fold
    fitter: Fitter
    annotator: Annotator
    settings: Settings
    log: Log
    are_places: bool = False  # Whether the rows are alternatives for a part of a text

    @property
    def training(self) -> Dataset:
        return self.sets[0]

    def with_features(self, specs: Iterable[FeatureSpec]) -> "Problem":
        labels = [spec.label for spec in specs]
        if not labels:
            return self
        annotator = self.annotator.for_weights(labels)
        sets = [
            Dataset.of(annotator(own.whole.load())) if own.is_whole else own.map(annotator)
            for own in self.sets
        ]
        zeros = Weights.zeros(sets[0].head.layout).dense
        return replace(self, sets=sets, start=Weights(zeros | self.start.dense, self.start.sparse))

    def with_sparse(self, other: "Problem") -> "Problem":
        """With the sparse features of the same lists in another problem."""
        pairs = (
            (ours.whole.load(), theirs.whole.load())
            for ours, theirs in zip(self.sets, other.sets, strict=True)
        )
        return replace(self, sets=[Dataset.of(replace(a, sparse=b.sparse)) for a, b in pairs])

    def without(self, labels: Iterable[str]) -> "Problem":
        labels = set(labels)
        sets = [own.map(lambda lists: lists.without(labels)) for own in self.sets]
        dense = {label: own for label, own in self.start.dense.items() if label not in labels}
        return replace(self, sets=sets, start=Weights(dense, self.start.sparse))

    def start_plan(self) -> Plan | None:
        if self.settings.extend and self.given:
            return Plan.fixed(START, self.given.scorer)
        has_start = any(map(any, self.start.dense.values())) or any(self.start.sparse.values())
        return Plan.fixed(START, Linear(self.start)) if has_start else None

    def on_training_lists(self) -> CrossValidation:
        return CrossValidation(self.training, [self.final], self.final, self.settings)

    def cross_validation(self, count: int) -> CrossValidation:
        """By the validation lists, if there are any."""
        judging, seed = self.sets[-1], self.settings.seed
        if len(self.sets) > 1:
            folds = validation_folds(self.final, judging, count, seed)
        elif len(judging) < FEWEST_HELD:
            return self.on_training_lists()
        else:
            repeats = min(_MOST_REPEATS, max(1, round(_ENOUGH_HELD / len(judging))))
            folds = k_folds(judging, min(count, len(judging)), repeats, seed)
        return CrossValidation(judging, folds, self.final, self.settings)


class Composed(NamedTuple):
    composer: "Composer | None"  # None if it did not clearly beat picking a row
    statistics: np.ndarray  # [lists, statistics] of the held-out texts
    is_sure: bool  # Whether chance does not explain its gain over picking


@dataclass(frozen=True)
class Outcome:
    problem: Problem  # With every feature that the model may need
    validation: CrossValidation
    baselines: Baselines
    plan: Plan
    plain: Plan | None = None  # For a decoder, if that could not hold `plan`
    others: tuple[Plan, ...] = ()  # Also worth showing
    free_weights: int = 0  # How many were fitted, if the training lists judged them
    composed: Composed | None = None
