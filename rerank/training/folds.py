"""Splitting the lists, for cross-validation and for early stopping."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rerank.data import Dataset
from rerank.errors import RerankError
from rerank.runtime.progress import progress
from rerank.settings import Settings

_FEWEST_PER_FOLD = 10


def folds(
    dataset: Dataset, settings: Settings, purpose: str, count: int | None = None
) -> Iterator[tuple[Dataset, Dataset, np.ndarray]]:
    """For each fold: the other lists, its own, and which those are."""
    count = count or settings.folds
    numbers = np.random.default_rng(settings.seed).permutation(len(dataset)) % count
    for fold in progress(settings, purpose, iterable=range(count)):
        yield *split(dataset, numbers == fold), numbers == fold


def blended(penalties: Sequence[float], list_statistics: np.ndarray, metric: Any) -> float:
    """The penalties' geometric mean, with weights of e^−z for one that is z standard errors behind
    the best. Where two nearly tie, rounding could flip a choice, but hardly moves this."""
    mean = np.exp(np.average(np.log(penalties), weights=np.exp(-_behind(list_statistics, metric))))
    return float(f"{mean:.2g}")


def simplest(list_statistics: Sequence[np.ndarray] | np.ndarray, metric: Any) -> int:
    """The first candidate that is within a standard error of the best."""
    return int(np.argmax(_behind(list_statistics, metric) < 1))


def _behind(list_statistics: Sequence[np.ndarray] | np.ndarray, metric: Any) -> np.ndarray:
    """How many standard errors each candidate's [lists, statistics] are from the best's."""
    best = list_statistics[int(metric.score(np.sum(list_statistics, axis=1)).argmax())]
    return np.array([metric.compare_statistics(best, own)[1] for own in list_statistics])


def can_fold(dataset: Dataset, settings: Settings) -> bool:
    return len(dataset) >= _FEWEST_PER_FOLD * settings.folds


def hold_out(dataset: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    held = np.random.default_rng(seed).permutation(len(dataset))[: round(share * len(dataset))]
    if len(held) in (0, len(dataset)):
        raise RerankError(f"held_out: {len(dataset)} lists are too few to split at {share}")
    return split(dataset, np.isin(np.arange(len(dataset)), held), keep=False)


def split(dataset: Dataset, is_held: np.ndarray, keep: bool = True) -> tuple[Dataset, Dataset]:
    kept, held = (dataset.select(np.flatnonzero(side), keep=keep) for side in (~is_held, is_held))
    return kept, held
