"""Which rows of a list hold each n-gram.

Clipped matches, min(a, b), count the k for which both rows have a k-th copy of an n-gram. So each
k-th copy is a key of its own, and two rows' matches are the keys that they share.
"""

import numpy as np

from rerank.runtime.hashing import combine, find_slot, table_size
from rerank.runtime.kernels import helper, kernel


@kernel
def new_table(units: int) -> tuple:
    """For each place, its n-gram and slot; for each slot, its key, holders, stamp and copies."""
    size = table_size(units)
    places = np.zeros(units, np.int64), np.zeros(units, np.uint32)
    counts = np.zeros(size, np.int32), np.zeros(size, np.int32), np.zeros(size, np.int32)
    return (*places, np.zeros(size, np.int64), *counts)


@helper
def count_holders(units: np.ndarray, starts: np.ndarray, order: int, table: tuple) -> int:
    """Fill the table with the n-grams of `order`, after those of the one below, and count them."""
    ngrams, slots, keys, holders, stamps, copies = table
    for used in slots:
        keys[used] = holders[used] = 0
    total, rows = 0, len(starts) - 1
    for row in range(rows):
        stamp = order * rows + row + 1  # A count of copies is valid only for the row that set it.
        for place in range(starts[row], starts[row + 1] - order):
            key = ngrams[place] = combine(ngrams[place], units[place + order]) | 1
            slot = find_slot(keys, key)
            copies[slot] = copies[slot] + 1 if stamps[slot] == stamp else 1
            stamps[slot] = stamp
            if copies[slot] > 1:
                key = combine(key, -copies[slot]) | 1
                slot = find_slot(keys, key)
            keys[slot], slots[place] = key, slot
            holders[slot] += 1
            total += 1
    return total
