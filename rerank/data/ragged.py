"""Runs of unequal length in one flat array: run i is `values[offsets[i]:offsets[i + 1]]`."""

from collections.abc import Sequence

import numpy as np

from rerank.runtime.hashing import find_slot, table_size
from rerank.runtime.intrinsics import copy_bytes
from rerank.runtime.kernels import helper, kernel
from rerank.runtime.threads import threaded_map


def offsets_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def owners(offsets: np.ndarray) -> np.ndarray:
    """The run that each value belongs to."""
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def positions(offsets: np.ndarray) -> np.ndarray:
    """Each value's index within its run."""
    return np.arange(offsets[-1]) - offsets[:-1].repeat(offsets[1:] - offsets[:-1])


def members(offsets: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The indices of all the values in `runs`."""
    lengths = offsets[runs + 1] - offsets[runs]
    return np.repeat(offsets[runs], lengths) + positions(offsets_of(lengths))


def spaced_sample(offsets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """About `count` values' indices, or all of them, spread over the array; and their runs."""
    total = offsets[-1]
    # Steps of the golden ratio never fall into step with runs of one length.
    spread = np.arange(count) * 0.6180339887498949 % 1 * total
    indices = np.arange(total) if total <= count else np.sort(spread.astype(np.int64))
    return indices, np.searchsorted(offsets, indices, side="right") - 1


def descending(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The indices that sort each run from the highest value down. Ties keep their order."""
    if len(offsets) == 2:  # As in a request
        return (-values).argsort(kind="stable")
    return np.lexsort((-values, owners(offsets)))


@kernel
def rising_order(values: np.ndarray) -> np.ndarray:
    """A stable `argsort` for kernels, by merging. Numba's takes five times as long to compile."""
    size, width = len(values), 1
    order, merged = np.empty(size, np.int64), np.empty(size, np.int64)
    for place in range(size):
        order[place] = place
    while width < size:
        for start in range(0, size, 2 * width):
            middle, stop = min(start + width, size), min(start + 2 * width, size)
            left, right, place = start, middle, start
            while left < middle and right < stop:
                first, second = order[np.uint64(left)], order[np.uint64(right)]
                # Without a branch, which would be a coin toss
                is_second = values[np.uint64(second)] < values[np.uint64(first)]
                merged[np.uint64(place)] = first + (second - first) * is_second
                left, right, place = left + 1 - is_second, right + is_second, place + 1
            rest = (left if left < middle else right) - place
            while place < stop:
                merged[np.uint64(place)] = order[np.uint64(rest + place)]
                place += 1
        order, merged, width = merged, order, 2 * width
    return order


@helper
def first_maximum(values: np.ndarray, start: int, stop: int) -> int:
    best, highest = start, values[start]
    for index in range(start + 1, stop):
        if values[np.uint64(index)] > highest:
            best, highest = index, values[np.uint64(index)]
    return best


@kernel
def argmax(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The index of each run's first maximum. No run may be empty."""
    best = np.empty(len(offsets) - 1, np.int64)
    for run in range(len(best)):
        best[run] = first_maximum(values, offsets[run], offsets[run + 1])
    return best


@kernel
def first_equal(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each hash, the index of its first occurrence in its run."""
    first = np.empty(len(hashes), np.int64)
    for run in range(len(offsets) - 1):
        keys = np.zeros(table_size(offsets[run + 1] - offsets[run]), np.int64)
        seen_at = np.empty(len(keys), np.int64)
        for index in range(offsets[run], offsets[run + 1]):
            slot = find_slot(keys, hashes[index] | 1)
            if keys[slot] == 0:
                keys[slot], seen_at[slot] = hashes[index] | 1, index
            first[index] = seen_at[slot]
    return first


def copy_runs(
    source: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    target: np.ndarray,
    target_starts: np.ndarray,
) -> None:
    given, room = np.ascontiguousarray(source, target.dtype).view(np.uint8), target.view(np.uint8)
    _copy_runs(given, starts, lengths, room, target_starts, target.itemsize)


@kernel
def _copy_runs(
    source: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    target: np.ndarray,
    places: np.ndarray,
    size: int,
) -> None:
    for run in range(len(starts)):
        if lengths[run] > 0:
            copy_bytes(source, size * starts[run], target, size * places[run], size * lengths[run])


class Selection:
    """Rows picked from several parts, numbered as if the parts were laid end to end."""

    def __init__(self, sizes: Sequence[int], rows: np.ndarray) -> None:
        self.count = len(rows)
        if len(sizes) == 1:
            self.moves = [(rows, np.arange(self.count))]
            return
        destination = np.full(sum(sizes), -1)
        destination[rows] = np.arange(self.count)
        pieces = np.split(destination, np.cumsum(sizes)[:-1])
        # For each part: the rows that it gives, and where they go.
        self.moves = [(np.flatnonzero(piece >= 0), piece[piece >= 0]) for piece in pieces]

    def of_arrays(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        if len(parts) == 1:
            return parts[0].take(self.moves[0][0], axis=0)
        result = np.empty((self.count, *parts[0].shape[1:]), parts[0].dtype)

        def copy(part: int) -> None:
            rows, places = self.moves[part]
            if result.ndim == 1 or not result.size:
                result[places] = parts[part].take(rows, axis=0)
                return
            width = result[0].size
            lengths = np.full(len(rows), width)
            copy_runs(parts[part].ravel(), width * rows, lengths, result.ravel(), width * places)

        list(threaded_map(copy, range(len(parts))))
        return result

    def of_runs(
        self, offsets: Sequence[np.ndarray], *columns: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, ...]:
        """The new offsets, then the new values of each column that shares those offsets."""
        if len(offsets) == 1:  # A few rows must not cost as much as all.
            lengths = offsets[0][self.moves[0][0] + 1] - offsets[0][self.moves[0][0]]
        else:
            lengths = self.of_arrays([np.diff(part) for part in offsets])
        new_offsets = offsets_of(lengths)
        results = [np.empty(new_offsets[-1], column[0].dtype) for column in columns]

        def copy(part: int) -> None:
            rows, places = self.moves[part]
            starts, targets = offsets[part][rows], new_offsets[places]
            for column, result in zip(columns, results, strict=True):
                copy_runs(column[part], starts, lengths[places], result, targets)

        if new_offsets[-1]:
            list((threaded_map if len(offsets) > 1 else map)(copy, range(len(offsets))))
        return new_offsets, *results
