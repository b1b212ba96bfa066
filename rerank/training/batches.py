"""A problem as padded tensors on a device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rerank.devices import device_for
from rerank.parts import Parts
from rerank.ragged import members, offsets_of
from rerank.scorers.linear import SparseMatrix
from rerank.settings import Settings
from rerank.training.problem import Corpus, Problem

_MAX_CELLS = 150_000  # Rows in a batch: what is computed from them stays in the CPU's cache.
_MAX_CELLS_CUDA = 20_000_000
_MINI_BATCH_LISTS = 32
_MIN_STEPS = 32  # Per epoch: few lists make smaller batches.
_MAX_WASTE = 10_000  # Padding rows that cost about as much as starting another batch.


@dataclass(frozen=True)
class Batch:
    """Lists of similar size, padded to [lists, rows]. Each tensor is made on first use."""

    problem: Problem
    lists: np.ndarray
    device: torch.device

    @cached_property
    def _real(self) -> np.ndarray:
        sizes = self.problem.offsets[self.lists + 1] - self.problem.offsets[self.lists]
        return np.arange(sizes.max()) < sizes[:, None]

    @cached_property
    def _rows(self) -> np.ndarray:
        """Padding repeats each list's first row."""
        return self.problem.offsets[self.lists, None] + np.arange(self._real.shape[1]) * self._real

    def padded(self, values: np.ndarray) -> Tensor:
        """[problem's rows, ...] to [lists, rows, ...]."""
        return torch.from_numpy(values.take(self._rows, axis=0)).to(self.device)

    @cached_property
    def mask(self) -> Tensor | None:
        return None if self._real.all() else torch.from_numpy(self._real).to(self.device)

    @cached_property
    def dense(self) -> Tensor:
        return self.padded(self.problem.dense)

    @cached_property
    def statistics(self) -> Tensor:
        """Differences from each list's first row, which stay precise in float32."""
        own = self.padded(self.problem.statistics)
        return own.sub_(own[:, :1].clone()).float()

    @cached_property
    def gains(self) -> Tensor:
        return self.padded(self.problem.gains)

    @cached_property
    def contexts(self) -> Tensor | None:
        contexts = self.problem.contexts
        return (
            None
            if contexts is None
            else torch.from_numpy(contexts[self.lists, None]).to(self.device)
        )

    @cached_property
    def sparse(self) -> SparseMatrix | None:
        offsets, columns, values = self.problem.sparse.arrays
        if not len(values):
            return None
        entries = members(offsets, self._rows[self._real])
        lengths = (offsets[self._rows + 1] - offsets[self._rows]) * self._real
        return SparseMatrix.of(
            offsets_of(lengths.ravel()), columns[entries], values[entries], self.device
        )


def whole_batches(problem: Problem, settings: Settings) -> list[Batch]:
    """Few batches with little padding, for losses that are summed before each step."""
    device = device_for(settings)
    cells = _MAX_CELLS_CUDA if device.type == "cuda" else _MAX_CELLS
    order = np.argsort(-problem.sizes, kind="stable")
    return [Batch(problem, lists, device) for lists in _groups(problem, order, cells, len(order))]


class Target(NamedTuple):
    batch: Batch
    gains: Tensor  # [lists, rows]
    stakes: Tensor  # [lists], how much each counts


def with_gains(
    corpus: Corpus,
    settings: Settings,
    gains_of: Callable[[Problem], np.ndarray],
    stakes_of: Callable[[Problem], np.ndarray] = lambda part: np.ones(len(part)),
) -> Parts[list[Target]]:
    def targets(part: Problem) -> list[Target]:
        gains, stakes = gains_of(part), stakes_of(part)
        return [
            Target(
                b, b.padded(gains), torch.from_numpy(stakes[b.lists]).to(b.device, torch.float64)
            )
            for b in whole_batches(part, settings)
        ]

    return corpus.parts.map(targets)


class MiniBatches:
    """Small batches with their gains, kept on the device while the problem stays the same."""

    def __init__(self, settings: Settings, gains_of: Callable[[Problem], np.ndarray]) -> None:
        self.device, self.gains_of = device_for(settings), gains_of
        self.batches: list[tuple[Batch, Tensor]] = []

    def shuffled(self, problem: Problem, random: np.random.Generator) -> list[tuple[Batch, Tensor]]:
        if not self.batches or self.batches[0][0].problem is not problem:
            size = int(np.clip(len(problem) // _MIN_STEPS, 1, _MINI_BATCH_LISTS))
            # Lists mix at random among those of roughly their length.
            order = np.argsort(-problem.sizes * random.uniform(1, 1.5, len(problem)))
            gains = self.gains_of(problem)
            batches = (
                Batch(problem, own, self.device)
                for own in _groups(problem, order, _MAX_CELLS, size)
            )
            self.batches = [(batch, batch.padded(gains)) for batch in batches]
        return [self.batches[index] for index in random.permutation(len(self.batches))]


def _groups(problem: Problem, order: np.ndarray, cells: int, most: int) -> Iterator[np.ndarray]:
    sizes, start = problem.sizes[order], 0
    while start < len(order):
        own = sizes[start : start + min(most, cells)]
        padded = np.maximum.accumulate(own) * np.arange(1, len(own) + 1)
        fits = (padded <= cells) & (padded - own.cumsum() <= _MAX_WASTE)
        count = max(1, int(fits.sum()))
        yield order[start : start + count]
        start += count
