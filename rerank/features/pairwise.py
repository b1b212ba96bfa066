"""The kernels that score every pair of a list's rows, each in a time that more rows do not raise.

They add u(row i, against row j) · voters[j] to sums[i], for their `part` of the pairs.
"""

from typing import Any

import numpy as np

from rerank.features.holders import count_holders, new_table
from rerank.metrics.edits import INDELS, levenshtein
from rerank.metrics.words import WORDS
from rerank.runtime.kernels import helper, kernel

_TILE = 64  # Rows that another is compared with at once, as the bits of one number
_LOW_BITS = 0x0101010101010101  # Of each byte
_MOST_IN_A_BYTE = 127  # The highest byte must leave the sign alone.


@kernel
def shared_ngrams(
    units: np.ndarray, starts: np.ndarray, offsets: np.ndarray, orders: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Number the n-grams that several rows of a list hold. Returns [orders, units] with each row's
    numbers from its start on, [rows, orders] with where they end, and the most in any list."""
    numbers = np.empty((orders, len(units)), np.uint32)
    ends, most = np.empty((len(starts) - 1, orders), np.int64), 0
    for index in range(len(offsets) - 1):
        first, last = offsets[index], offsets[index + 1]
        base, own, count = starts[first], np.empty(last - first + 1, np.int64), 0
        for row in range(first, last + 1):
            own[row - first] = starts[row] - base
        table = new_table(own[-1])
        slots, holders = table[1], table[3]
        for order in range(orders):
            count_holders(units[base:], own, order, table)
            for row in range(first, last):
                end = starts[row]
                for place in range(starts[row] - base, starts[row + 1] - base - order):
                    slot = slots[np.uint64(place)]
                    if holders[slot] > 1:  # From here on, it holds its number, negated.
                        holders[slot], count = -1 - count, count + 1
                    numbers[order, np.uint64(end)] = -1 - holders[slot]
                    end += holders[slot] < 0
                ends[row, order] = end
        most = max(most, count)
    return numbers, ends, most


@kernel
def by_ngrams(
    numbers: np.ndarray,
    ends: np.ndarray,
    most: int,
    starts: np.ndarray,
    unit: int,
    formula: Any,
    offsets: np.ndarray,
    part: int,
    parts: int,
    voters: np.ndarray,
    sums: np.ndarray,
) -> None:
    orders = len(numbers)
    holders, found = np.zeros(most, np.int64), np.empty(_MOST_IN_A_BYTE, np.int64)
    matches = np.empty((orders, _TILE), np.int64)
    totals = np.empty(2 * orders + 1 if unit == WORDS else 3 * orders)
    for index in range(len(offsets) - 1):
        stop = offsets[index + 1]
        for first in range(offsets[index] + part * _TILE, stop, parts * _TILE):
            last = min(first + _TILE, stop)
            _flip(holders, numbers, ends, starts, first, last)
            for ours in range(first, stop):
                size, others = starts[ours + 1] - starts[ours], min(ours + 1, last) - first
                for order in range(orders):
                    own = numbers[order, starts[ours] : ends[ours, order]]
                    _count_matches(holders, own, found, matches[order], others)
                    if ours < last:  # With itself, it also shares what no other row holds.
                        matches[order, ours - first] = max(0, size - order)
                for theirs in range(first, first + others):
                    wanted = starts[theirs + 1] - starts[theirs]
                    _fill(totals, matches, theirs - first, size, wanted, unit)
                    _add(sums, voters, ours, theirs, formula(totals.ctypes, 0.0, len(totals)))
                    if theirs != ours:
                        _fill(totals, matches, theirs - first, wanted, size, unit)
                        _add(sums, voters, theirs, ours, formula(totals.ctypes, 0.0, len(totals)))
            _flip(holders, numbers, ends, starts, first, last)


@helper
def _flip(
    holders: np.ndarray,
    numbers: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    first: int,
    last: int,
) -> None:
    """Set each row's bit among the holders of its n-grams, or clear it again."""
    for row in range(first, last):
        for order in range(len(numbers)):
            for place in range(starts[row], ends[row, order]):
                holders[numbers[order, np.uint64(place)]] ^= 1 << (row - first)


@helper
def _count_matches(
    holders: np.ndarray, own: np.ndarray, found: np.ndarray, matches: np.ndarray, rows: int
) -> None:
    """For each of the tile's first rows, how many of `own` it holds."""
    for row in range(_TILE):
        matches[row] = 0
    for start in range(0, len(own), _MOST_IN_A_BYTE):
        count = 0
        for place in range(start, min(start + _MOST_IN_A_BYTE, len(own))):
            found[np.uint64(count)] = bits = holders[own[np.uint64(place)]]
            count += bits != 0
        for bit in range(min(8, rows)):
            counts = 0  # Each byte counts for one row: `bit`, `bit` + 8, and so on.
            for place in range(count):
                counts += (found[place] >> bit) & _LOW_BITS
            for row in range(bit, rows, 8):
                matches[np.uint64(row)] += (counts >> (row - bit)) & 0xFF


@helper
def _fill(
    totals: np.ndarray, matches: np.ndarray, row: int, size: int, wanted: int, unit: int
) -> None:
    """chrF's statistics, or for words BLEU's."""
    for order in range(len(matches)):
        given, shared = max(0, size - order), matches[order, np.uint64(row)]
        if unit == WORDS:
            totals[2 * order], totals[2 * order + 1], totals[2 * order + 2] = shared, given, wanted
        else:
            totals[3 * order] = given * (wanted > order)
            totals[3 * order + 1], totals[3 * order + 2] = max(0, wanted - order), shared


@helper
def _add(sums: np.ndarray, voters: np.ndarray, row: int, other: int, value: float) -> None:
    for voter in range(voters.shape[1]):
        sums[np.uint64(row), voter] += value * voters[np.uint64(other), voter]


@kernel
def by_edits(
    units: np.ndarray,
    starts: np.ndarray,
    kind: int,
    offsets: np.ndarray,
    part: int,
    parts: int,
    voters: np.ndarray,
    sums: np.ndarray,
) -> None:
    """ROUGE-L if the edits are only insertions and deletions, and otherwise −edits."""
    costs = np.empty(len(units) + 1, np.int64)
    for index in range(len(offsets) - 1):
        for ours in range(offsets[index] + part, offsets[index + 1], parts):
            given = units[starts[ours] : starts[ours + 1]]
            for theirs in range(offsets[index], ours + 1):
                wanted = units[starts[theirs] : starts[theirs + 1]]
                edits, both = levenshtein(given, wanted, costs, kind), len(given) + len(wanted)
                value = 100 * (both - edits) / max(1, both) if kind == INDELS else float(-edits)
                _add(sums, voters, ours, theirs, value)
                if theirs != ours:
                    _add(sums, voters, theirs, ours, value)
