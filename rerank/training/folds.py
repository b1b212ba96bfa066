"""Dividing the lists into those that a fit learns from, and those that judge it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from rerank.data import Dataset, first_equal
from rerank.errors import RerankError

Value = TypeVar("Value")

USUAL_FOLDS = 3
FEWEST_HELD = 10  # Fewer held-out lists can judge nothing.
RUNS = 30  # Of neighbouring lists, which often share a document or a speaker
_GOLDEN = 0.6180339887498949


@dataclass(frozen=True, eq=False)
class Fold:
    """Each array holds ascending positions of lists."""

    kept: np.ndarray | None  # The training lists to learn from; None for all
    held: np.ndarray  # The judging lists to score
    evidence: np.ndarray  # The judging lists that its fits may make choices by
    repeat: int = 0
    _made: dict[Hashable, list] = field(default_factory=dict)

    @property
    def is_final(self) -> bool:
        """Whether its fits are those that get saved."""
        return self.kept is None

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Plans share their work on a fold by this, also across threads."""
        cell: list[Any] = self._made.setdefault(key, [Lock()])
        with cell[0]:
            if len(cell) == 1:
                cell.append(make())
        return cell[1]

    def kept_of(self, dataset: Dataset) -> Dataset:
        return dataset if self.kept is None else self._selected(dataset, self.kept)

    def held_of(self, dataset: Dataset) -> Dataset:
        return dataset if len(self.held) == len(dataset) else self._selected(dataset, self.held)

    def _selected(self, dataset: Dataset, lists: np.ndarray) -> Dataset:
        # The dataset is kept too, so that its id is not used again.
        return self.once((id(dataset), id(lists)), lambda: (dataset, dataset.select(lists)))[1]


def whole_fold(judging: Dataset) -> Fold:
    """It learns from all the training lists, and chooses by all the judging ones."""
    everything = np.arange(len(judging))
    return Fold(None, everything, everything)


def k_folds(dataset: Dataset, count: int, repeats: int, seed: int) -> list[Fold]:
    """The training lists judge themselves: each is held out once in each repeat."""
    random, folds = np.random.default_rng(seed), []
    for repeat in range(repeats):
        for held, kept in _parts(dataset, count, random):
            folds.append(Fold(kept, held, kept, repeat))
    return folds


def validation_folds(final: Fold, validation: Dataset, count: int, seed: int) -> list[Fold]:
    """Parts of the validation lists. They share their fits, but choose without their own lists."""
    parts = _parts(validation, min(count, len(validation)), np.random.default_rng(seed))
    return [replace(final, held=held) for held, _ in parts]


def hold_out(dataset: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    count = round(share * len(dataset))
    if count in (0, len(dataset)):
        raise RerankError(f"held_out: {len(dataset)} lists are too few to split at {share}")
    is_held = _places(dataset, np.random.default_rng(seed), min(share, 1 - share)) < count
    kept, held = (dataset.select(np.flatnonzero(side), keep=False) for side in (~is_held, is_held))
    return kept, held


def _parts(
    dataset: Dataset, count: int, random: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each part's lists, and the others."""
    numbers = _places(dataset, random, 1 / count) * count // len(dataset)
    return [(np.flatnonzero(numbers == n), np.flatnonzero(numbers != n)) for n in range(count)]


def _places(dataset: Dataset, random: np.random.Generator, smallest_share: float) -> np.ndarray:
    """Each list's place in a random order that keeps runs of neighbours together. Lists with
    equal sources share a place, unless so many do that they would swallow a part."""
    size = len(dataset)
    runs = (np.arange(size) + random.integers(size)) % size * RUNS // size
    leaders = _first_with_same_source(dataset)
    is_common = np.bincount(leaders)[leaders] > smallest_share * size / 2
    leaders = np.where(is_common, np.arange(size), leaders)
    # Steps of the golden ratio spread any stretch of the order evenly over a file's topics.
    order = np.argsort(np.argsort((np.arange(RUNS) * _GOLDEN + random.random()) % 1))
    keys = order[runs[leaders]] * size + leaders
    return np.sort(keys).searchsorted(keys)


def _first_with_same_source(dataset: Dataset) -> np.ndarray:
    if dataset.head.inputs.source is None:
        return np.arange(len(dataset))
    hashes = dataset.joined(lambda lists: lists.source().hashes())
    return first_equal(hashes, np.array([0, len(hashes)]))
