"""Two linear stages. Costly features are computed only for the rows that the first ranks best."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import structs

from rerank.data import Lists, Sparse, Weights, descending, first_equal, offsets_of, positions
from rerank.errors import RerankError, listed
from rerank.features.annotator import Annotator
from rerank.features.spec import PRETRAINED, FeatureSpec, added_labels, spec_of
from rerank.scorers.linear import Scorer, weighted
from rerank.settings import FeatureSettings

FIRST_STAGE = "first-stage"  # The column that holds its score
LENGTH = FeatureSpec("length")


@dataclass(frozen=True)
class Shortlister:
    """Cuts lists to their best rows, and adds the features that have `top=`."""

    top: int
    annotator: Annotator  # Of those features, without `top=`, and of the length

    @classmethod
    def of(cls, annotator: Annotator) -> "Shortlister":
        late = {label: spec for label, spec in annotator.specs.items() if spec.top}
        if len(tops := {spec.top for spec in late.values()}) != 1:
            raise RerankError(f"a cascade has one value of top=, not {listed(sorted(tops))}")
        specs = {label: spec.for_every_row() for label, spec in late.items()}
        return cls(tops.pop(), replace(annotator, specs=specs | {LENGTH.label: LENGTH}))

    def __call__(self, lists: Lists, scores: np.ndarray) -> tuple[np.ndarray, Lists]:
        """The rows that are kept, and their lists. A few rows support few weights, so the first
        stage's score stands for all its features but the pretrained ones."""
        rows = top_texts(lists, scores, self.top)
        kept = lists.take(rows).without(lists.layout.keys() - pretrained_labels(lists.layout))
        kept = replace(kept, sparse=Sparse.empty(len(rows)), absent_is_zero=False)
        return rows, self.annotator(kept.with_columns({FIRST_STAGE: scores[rows]}))


@dataclass(frozen=True)
class Cascade(Scorer):
    """`weights` are the first stage's."""

    second: Weights = field(default_factory=lambda: Weights({}))
    settings: FeatureSettings = field(default_factory=FeatureSettings, compare=False)
    makers: dict = field(default_factory=dict, compare=False)  # Features whose models are loaded

    def using(self, settings: Any) -> "Cascade":
        # Only a pretrained model's new place matters here, and no function need be loaded again.
        named = [x for x in settings.feature if isinstance(x, str) and ",top=" in x]
        return replace(self, settings=structs.replace(settings, feature=tuple(named)), makers={})

    @cached_property
    def late(self) -> list[str]:
        """The labels of the features that only the second stage sees."""
        return [label for label in added_labels(self.second.names) if spec_of(label).top]

    @property
    def is_whole(self) -> bool:
        """Whether the second stage weighs just the columns that it will get."""
        labels = *pretrained_labels(self.weights.dense), FIRST_STAGE, *self.late, LENGTH.label
        return bool(self.late) and self.second.layout == dict.fromkeys(labels, 1)

    @cached_property
    def shortlister(self) -> Shortlister:
        annotator = Annotator.of(self.settings).for_weights(self.late)
        return Shortlister.of(replace(annotator, makers=self.makers))

    def scores(self, lists: Lists) -> np.ndarray:
        """The second stage's scores are shifted, so that its rows stay above the others."""
        scores = weighted(lists, self.weights)
        rows, kept = self.shortlister(lists.with_dense(self.weights.layout), scores)
        second, starts = weighted(kept, self.second), kept.offsets[:-1]
        lowest, floor = (
            np.minimum.reduceat(values, starts).repeat(kept.sizes)
            for values in (second, scores[rows])
        )
        # A text's other rows go no higher than the lowest of those kept.
        scores = np.minimum(scores, floor[starts].repeat(lists.sizes))
        scores[rows] = second - lowest + np.nextafter(floor, np.inf)
        return scores


def pretrained_labels(names: Iterable[str]) -> list[str]:
    return [label for label in added_labels(names) if spec_of(label).kind in PRETRAINED]


def top_texts(lists: Lists, scores: np.ndarray, count: int) -> np.ndarray:
    """Ascending: the best row of each of a list's `count` best texts."""
    order = descending(scores, lists.offsets)
    is_new = first_equal(lists.text.hashes()[order], lists.offsets) == np.arange(lists.rows)
    sizes = np.add.reduceat(is_new, lists.offsets[:-1], dtype=np.int64)
    return np.sort(order[is_new][positions(offsets_of(sizes)) < count])
