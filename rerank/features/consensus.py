"""How much each row agrees with the rest of its list (DeNero, Chiang and Knight 2009).

A row's score is the metric of its mean statistics against each other row. Matches need no pairs:
min(a, b) counts the k for which both rows have a k-th copy of an n-gram, so it is enough to know
how many rows have each k-th copy.
"""

import numpy as np

from rerank.data import Lists
from rerank.metrics.bleu import ORDERS, bleu
from rerank.metrics.chrf import CHARACTER_ORDERS, f_score
from rerank.metrics.words import LETTERS, WORDS, hash_units
from rerank.runtime.hashing import combine, find_slot, table_size
from rerank.runtime.kernels import kernel
from rerank.runtime.threads import over_shares


def consensus_bleu(lists: Lists) -> np.ndarray:
    ours, others, matches = _mean_statistics(lists, WORDS, ORDERS)
    smoothing = (np.arange(ORDERS) > 0)[:, None]  # BLEU+1
    pairs = np.stack([matches + smoothing, ours + smoothing], axis=1).reshape(2 * ORDERS, -1)
    return bleu([*pairs, others[0]])


def consensus_chrf(lists: Lists) -> np.ndarray:
    statistics = _mean_statistics(lists, LETTERS, CHARACTER_ORDERS).swapaxes(0, 1)
    return f_score(statistics.reshape(3 * CHARACTER_ORDERS, -1), 0.0, 3 * CHARACTER_ORDERS)


def _mean_statistics(lists: Lists, unit: int, orders: int) -> np.ndarray:
    """[3, orders, rows]: a row's n-grams, the other rows' mean, and its mean matches with them."""
    text, result = lists.text, np.zeros((3, orders, lists.rows))
    over_shares(
        lambda i, j: _count_lists(text.data, text.offsets, lists.offsets[i : j + 1], unit, result),
        text.offsets[lists.offsets],
        grain=50_000,
    )
    return result


@kernel
def _count_lists(
    data: np.ndarray, lines: np.ndarray, offsets: np.ndarray, unit: int, result: np.ndarray
) -> None:
    for index in range(len(offsets) - 1):
        first, rows = offsets[index], offsets[index + 1] - offsets[index]
        units = np.empty(lines[first + rows] - lines[first], np.int64)
        starts = np.zeros(rows + 1, np.int64)
        for row in range(rows):
            start, stop = lines[first + row], lines[first + row + 1]
            starts[row + 1] = starts[row] + hash_units(
                unit, data, start, stop, units[starts[row] :]
            )
        _count_list(units[: starts[rows]], starts, first, result)


@kernel
def _count_list(units: np.ndarray, starts: np.ndarray, first: int, result: np.ndarray) -> None:
    rows, size = len(starts) - 1, table_size(len(units))
    ngrams, slots = np.zeros(len(units), np.int64), np.zeros(len(units), np.uint32)
    keys, holders = np.zeros(size, np.int64), np.zeros(size, np.int32)
    # An n-gram's count of copies is valid only for the row that its slot is stamped with.
    stamps, copies = np.zeros(size, np.int32), np.zeros(size, np.int32)
    for order in range(result.shape[1]):
        total = 0
        for row in range(rows):
            stamp = order * rows + row + 1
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
        for row in range(rows):
            ours = matches = 0
            for place in range(starts[row], starts[row + 1] - order):
                ours, matches = ours + 1, matches + holders[slots[place]] - 1
            result[0, order, first + row] = ours
            result[1, order, first + row] = (total - ours) / max(1, rows - 1)
            result[2, order, first + row] = matches / max(1, rows - 1)
        for used in slots:
            keys[used] = holders[used] = 0
