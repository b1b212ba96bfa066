"""Sparse features: compressed rows over named columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from rerank.data.ragged import Selection, copy_runs, offsets_of
from rerank.runtime.kernels import kernel


@dataclass(frozen=True)
class Sparse:
    offsets: np.ndarray  # int64 [rows + 1]
    columns: np.ndarray  # int32 [entries], indices into names
    values: np.ndarray  # float64 [entries]
    names: Sequence[str]

    @classmethod
    def empty(cls, rows: int) -> "Sparse":
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0), ())

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, float]]) -> "Sparse":
        names, columns = _numbered(list(chain.from_iterable(rows)))
        values = np.fromiter(chain.from_iterable(row.values() for row in rows), np.float64)
        return cls(offsets_of([len(row) for row in rows]), columns, values, names)

    @classmethod
    def gather(cls, parts: Sequence["Sparse"], selection: Selection) -> "Sparse":
        names, columns = parts[0].names, [parts[0].columns]
        if all(part.names is names for part in parts):
            columns = [part.columns for part in parts]
        else:
            names, numbers = _numbered(list(chain.from_iterable(part.names for part in parts)))
            starts = offsets_of([len(part.names) for part in parts])
            columns = [numbers[starts[i] :][part.columns] for i, part in enumerate(parts)]
        if not any(len(part.values) for part in parts):
            return replace(cls.empty(selection.count), names=names)
        offsets, values = [part.offsets for part in parts], [part.values for part in parts]
        new_offsets, new_columns, new_values = selection.of_runs(offsets, columns, values)
        return cls(new_offsets, new_columns, new_values, names)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The form that kernels take."""
        return self.offsets, self.columns, self.values

    def take(self, rows: np.ndarray) -> "Sparse":
        return Sparse.gather([self], Selection([len(self.offsets) - 1], rows))

    def beside(self, other: "Sparse") -> "Sparse":
        """The same rows, with the columns of both."""
        if not (self.names and other.names):
            return self if self.names else other
        offsets = self.offsets + other.offsets
        columns, values = np.empty(offsets[-1], np.int32), np.empty(offsets[-1])
        shifts = (
            (self, 0, offsets[:-1]),
            (other, len(self.names), self.offsets[1:] + other.offsets[:-1]),
        )
        for part, shift, places in shifts:
            for source, target in (
                (part.columns + np.int32(shift), columns),
                (part.values, values),
            ):
                copy_runs(source, part.offsets[:-1], np.diff(part.offsets), target, places)
        return Sparse(offsets, columns, values, [*self.names, *other.names])

    def counts(self) -> np.ndarray:
        """Each column's entries."""
        return np.bincount(self.columns, minlength=len(self.names))

    def split_off(self, names: Sequence[str]) -> tuple[np.ndarray, "Sparse"]:
        """The named columns as a dense matrix, and the other columns."""
        wanted = {name: index for index, name in enumerate(names)}
        target = np.array([wanted.get(name, -1) for name in self.names], np.int64)
        dense, stays = np.zeros((len(self.offsets) - 1, len(names))), target < 0
        offsets, entries = _move_entries(self.arrays, target, dense)
        columns = (np.cumsum(stays, dtype=np.int32) - 1)[self.columns[entries]]
        rest = [name for name in self.names if name not in wanted]
        return dense, Sparse(offsets, columns, self.values[entries], rest)


@kernel
def _move_entries(
    sparse: tuple, target: np.ndarray, dense: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add entries to their `target` in `dense`. Returns the offsets and indices of those at −1."""
    offsets, columns, values = sparse
    new_offsets, entries, count = np.zeros_like(offsets), np.empty(len(values), np.int64), 0
    for row in range(len(dense)):
        for entry in range(offsets[row], offsets[row + 1]):
            if target[columns[entry]] >= 0:
                dense[row, target[columns[entry]]] += values[entry]
            else:
                entries[count] = entry
                count += 1
        new_offsets[row + 1] = count
    return new_offsets, entries[:count]


def _numbered(names: list[str]) -> tuple[list[str], np.ndarray]:
    """The distinct names in order of appearance, and each name's index among them."""
    distinct = list(dict.fromkeys(names))
    index = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(index.__getitem__, names), np.int32, len(names))
