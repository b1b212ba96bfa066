"""Two linear stages. Costly features are computed only for the rows that the first ranks best."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from msgspec import structs

from rerank.data import Lists, Sparse, Weights, descending, first_equal, offsets_of, positions
from rerank.errors import RerankError, listed
from rerank.features.annotator import Annotator
from rerank.features.spec import PRETRAINED, FeatureSpec, added_labels, spec_of
from rerank.scorers.base import Archive, Saved, Scorer, require_sound
from rerank.scorers.linear import Linear, weighted
from rerank.settings import FeatureSettings

FIRST_STAGE = "first-stage"  # The column that holds its score
LENGTH = FeatureSpec("length")


@dataclass(frozen=True)
class TopRows:
    """Cuts lists to their best rows, and adds the features that have `top=`."""

    top: int
    annotator: Annotator  # Of those features, without `top=`, and of the length

    @classmethod
    def of(cls, annotator: Annotator) -> "TopRows":
        costly = {label: spec for label, spec in annotator.specs.items() if spec.top}
        tops = {spec.top for spec in costly.values()}
        if len(tops) != 1:
            raise RerankError(f"a cascade has one value of top=, not {listed(sorted(tops))}")
        specs = {label: spec.for_every_row() for label, spec in costly.items()}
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
    def own_features(self) -> list[str]:
        """The labels of the features that only the second stage sees."""
        return [label for label in added_labels(self.second.names) if spec_of(label).top]

    def prepared(self, lists: Lists) -> Lists:
        return lists

    def weights_for(self, lists: Lists) -> Weights:
        return self.weights.for_lists(lists)

    def first_stage(self) -> Scorer:
        return Linear(self.weights, self.sharpness)

    def export_obstacle(self) -> str:
        return "a cascade has no single weight vector"

    def saved(self, archive: Archive) -> Saved:
        return {"second_stage": self.second.dense}

    @classmethod
    def loaded(cls, weights: Weights, sharpness: float, saved: Saved, archive: Archive) -> Self:
        second = Weights(msgspec.convert(saved["second_stage"], dict[str, list[float]]))
        cascade = cls(weights, sharpness, second)
        # The second stage must weigh just the columns that it will get.
        costly = cascade.own_features
        labels = *pretrained_labels(weights.dense), FIRST_STAGE, *costly, LENGTH.label
        require_sound(bool(costly) and second.layout == dict.fromkeys(labels, 1), "second_stage")
        return cascade

    @cached_property
    def top_rows(self) -> TopRows:
        annotator = Annotator.of(self.settings).for_weights(self.own_features)
        return TopRows.of(replace(annotator, makers=self.makers))

    def scores(self, lists: Lists) -> np.ndarray:
        scores = weighted(lists, self.weights)
        rows, kept = self.top_rows(lists.with_dense(self.weights.layout), scores)
        return merged(lists, scores, kept, rows, weighted(kept, self.second))


def merged(
    lists: Lists, first: np.ndarray, kept: Lists, rows: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """The second stage's scores are shifted, so that its `rows` stay above the others."""
    starts = kept.offsets[:-1]
    lowest, floor = (
        np.minimum.reduceat(values, starts).repeat(kept.sizes) for values in (second, first[rows])
    )
    # A text's other rows go no higher than the lowest of those kept.
    scores = np.minimum(first, floor[starts].repeat(lists.sizes))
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
