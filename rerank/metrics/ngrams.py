"""Counting the n-grams that rows share with their references."""

import numpy as np

from rerank.metrics.pairs import Pairs, for_lists, references_of
from rerank.metrics.words import hash_units
from rerank.runtime.hashing import combine, find_slot, table_size
from rerank.runtime.kernels import helper, kernel


def count_ngrams(pairs: Pairs, unit: int, orders: int) -> np.ndarray:
    """For each row: clipped matches and total for each order, then the closest reference length."""
    statistics = np.zeros((len(pairs.text), 2 * orders + 1), np.float32)
    for_lists(_count_lists, pairs, unit, statistics)
    return statistics


@kernel
def _count_lists(
    arrays: tuple, first_list: int, stop_list: int, unit: int, statistics: np.ndarray
) -> None:
    text, text_offsets, offsets, references, _, _ = arrays
    orders, words = statistics.shape[1] // 2, np.empty(0, np.int64)
    for index in range(first_list, stop_list):
        keys, allowed, lengths = _reference_ngrams(
            references, references_of(arrays, index), unit, orders
        )
        # A slot's count of uses is valid only for the row that it is stamped with.
        used, stamps = np.zeros(len(keys), np.int64), np.zeros(len(keys), np.int64)
        for row in range(offsets[index], offsets[index + 1]):
            start, stop = text_offsets[row], text_offsets[row + 1]
            if len(words) < stop - start:
                words = np.empty(2 * (stop - start), np.int64)
            length = hash_units(unit, text, start, stop, words)
            for first in range(length):
                key = 0
                for order in range(min(orders, length - first)):
                    key = combine(key, words[np.uint64(first + order)]) | 1
                    slot = np.uint64(find_slot(keys, key))
                    if keys[slot] == 0:
                        break  # No longer n-gram from here can match either.
                    used[slot] = used[slot] + 1 if stamps[slot] == row + 1 else 1
                    stamps[slot] = row + 1
                    statistics[row, 2 * order] += used[slot] <= allowed[slot]
            for order in range(orders):
                statistics[row, 2 * order + 1] = max(0, length - order)
            statistics[row, 2 * orders] = _closest(lengths, length)


@kernel
def _reference_ngrams(
    data: np.ndarray, offsets: np.ndarray, unit: int, orders: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A hash table of n-grams, their highest counts in any reference, and the lengths."""
    words = np.empty(offsets[-1] - offsets[0], np.int64)
    total = 0
    for line in range(len(offsets) - 1):
        total += hash_units(unit, data, offsets[line], offsets[line + 1], words)
    keys = np.zeros(table_size(2 * orders * total), np.int64)
    allowed = np.zeros(len(keys), np.int64)
    lengths = np.empty(len(offsets) - 1, np.int64)
    for line in range(len(lengths)):
        counts = np.zeros(len(keys), np.int64)
        lengths[line] = hash_units(unit, data, offsets[line], offsets[line + 1], words)
        for first in range(lengths[line]):
            key = 0
            for order in range(min(orders, lengths[line] - first)):
                key = combine(key, words[first + order]) | 1
                slot = find_slot(keys, key)
                keys[slot] = key
                counts[slot] += 1
                allowed[slot] = max(allowed[slot], counts[slot])
    return keys, allowed, lengths


@helper
def _closest(lengths: np.ndarray, length: int) -> int:
    """Of two that are equally close, the shorter."""
    best = lengths[0]
    for other in lengths:
        if (abs(other - length), other) < (abs(best - length), best):
            best = other
    return best
