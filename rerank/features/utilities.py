"""Every row of a list scored against every other, as minimum Bayes risk needs.

A utility takes lists and `voters` [rows, V], and returns [rows, V]: for each row i and voter v, the
sum over the rows j of its list of u(row i, against row j) · voters[j, v]. No matrix of pairs is
kept. The texts have already been normalised.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from rerank.answers import Answers
from rerank.data import MAX_MAGNITUDE, Lists
from rerank.errors import RerankError
from rerank.features.holders import count_holders, new_table
from rerank.metrics.bleu import ORDERS, sentence_bleu
from rerank.metrics.chrf import CHARACTER_ORDERS, f_score
from rerank.metrics.edits import INDELS, SUBSTITUTIONS, levenshtein
from rerank.metrics.rouge import ngram_f_measure
from rerank.metrics.words import CHARACTERS, LETTERS, WORDS, units_of
from rerank.runtime.intrinsics import count_bits
from rerank.runtime.kernels import callback, helper, kernel
from rerank.runtime.threads import over_shares

Utility = Callable[[Lists, np.ndarray], np.ndarray]
Function = Callable[[list[str]], Sequence[Sequence[float]]]


def of_ngrams(
    unit: int, orders: int, formula: Callable, lists: Lists, voters: np.ndarray
) -> np.ndarray:
    return _in_threads(_by_ngrams, lists, voters, unit, orders, callback(formula))


def fewest_edits(unit: int, lists: Lists, voters: np.ndarray) -> np.ndarray:
    """−100 · edits / the mean length of the list's rows.

    A corpus's error rate sums edits. Over each other row's own length, one very short row would
    outweigh all the rest.
    """
    # With equal shares as exactly 1, the sums are whole numbers, so that ties stay ties.
    scales = np.maximum.reduceat(np.abs(voters), lists.offsets[:-1]).repeat(lists.sizes, axis=0)
    shares = voters / np.where(scales > 0, scales, 1)
    return scales * _in_threads(_by_edits, lists, shares, unit, SUBSTITUTIONS)


def rouge_l(lists: Lists, voters: np.ndarray) -> np.ndarray:
    return _in_threads(_by_edits, lists, voters, WORDS, INDELS)


def vote(answers: Answers, offsets: np.ndarray, voters: np.ndarray) -> np.ndarray:
    """100 for an equal answer. A row without one agrees with nothing."""
    groups = answers.groups(offsets)
    votes = np.column_stack([np.bincount(groups, voter, len(groups)) for voter in voters.T])
    return 100 * votes[groups] * answers.given[:, None]


def custom(function: Function, name: str, lists: Lists, voters: np.ndarray) -> np.ndarray:
    """`function(texts)` gives one list's matrix: [i][j] scores text i against text j."""
    texts, sums = lists.texts, np.empty(voters.shape)
    for id_, (start, stop) in zip(lists.ids.tolist(), pairwise(lists.offsets), strict=True):
        where, size = f"the utility {name}, on input {id_}", stop - start
        try:
            matrix = np.asarray(function(texts[start:stop]), np.float64)
        except Exception as error:
            raise RerankError(f"{where}, failed: {error!r}") from error
        if matrix.shape != (size, size) or not (np.abs(matrix) <= MAX_MAGNITUDE).all():
            raise RerankError(f"{where}, must give {size} by {size} finite numbers")
        sums[start:stop] = matrix @ voters[start:stop]
    return sums


UTILITIES: dict[str, Utility] = {
    "chrf": partial(of_ngrams, LETTERS, CHARACTER_ORDERS, f_score),
    "bleu": partial(of_ngrams, WORDS, ORDERS, sentence_bleu),
    "wer": partial(fewest_edits, WORDS),
    "cer": partial(fewest_edits, CHARACTERS),
    "rouge1": partial(of_ngrams, WORDS, 1, ngram_f_measure),
    "rouge2": partial(of_ngrams, WORDS, 2, ngram_f_measure),
    "rougeL": rouge_l,
}


def _in_threads(compiled: Callable, lists: Lists, voters: np.ndarray, *how: Any) -> np.ndarray:
    text, offsets = lists.text, lists.offsets
    voters, sums = np.ascontiguousarray(voters), np.zeros(voters.shape)

    def work(start: int, stop: int) -> None:
        compiled(text.data, text.offsets, offsets[start : stop + 1], voters, sums, *how)

    over_shares(work, text.offsets[offsets], grain=20_000)
    return sums


@kernel
def _by_ngrams(
    data: np.ndarray,
    lines: np.ndarray,
    offsets: np.ndarray,
    voters: np.ndarray,
    sums: np.ndarray,
    unit: int,
    orders: int,
    formula: Any,
) -> None:
    matches, totals = np.empty(orders), np.empty(2 * orders + 1 if unit == WORDS else 3 * orders)
    for index in range(len(offsets) - 1):
        first, rows = offsets[index], offsets[index + 1] - offsets[index]
        units, starts = units_of(unit, data, lines[first : first + rows + 1])
        sizes = np.diff(starts)
        bits, bounds = _bitsets(units, starts, orders)
        for ours in range(rows):
            for theirs in range(ours + 1):
                for order in range(orders):
                    count = 0
                    for word in range(bounds[order], bounds[order + 1]):
                        count += count_bits(bits[ours, word] & bits[theirs, word])
                    matches[order] = count if ours != theirs else max(0, sizes[ours] - order)
                for row, other in ((ours, theirs), (theirs, ours)):
                    _fill(totals, matches, sizes[row], sizes[other], unit)
                    value = formula(totals.ctypes, 0.0, len(totals))
                    _add(sums, voters, first + row, first + other, value)


@kernel
def _bitsets(units: np.ndarray, starts: np.ndarray, orders: int) -> tuple[np.ndarray, np.ndarray]:
    """[rows, words], with a bit for each n-gram that several rows hold; and each order's words."""
    table, rows = new_table(len(units)), len(starts) - 1
    slots, holders = table[1], table[3]
    numbers, bounds = np.full((orders, len(units)), -1, np.int32), np.zeros(orders + 1, np.uint64)
    for order in range(orders):
        count_holders(units, starts, order, table)
        count = 64 * np.int64(bounds[order])
        for row in range(rows):
            for place in range(starts[row], starts[row + 1] - order):
                slot = slots[place]
                if holders[slot] > 1:  # From here on, it holds its bit's number, negated.
                    holders[slot], count = -1 - count, count + 1
                numbers[order, place] = -1 - holders[slot]
        bounds[order + 1] = (count + 63) // 64
    bits = np.zeros((rows, np.int64(bounds[-1])), np.int64)
    for order in range(orders):
        for row in range(rows):
            for number in numbers[order, starts[row] : starts[row + 1]]:
                if number >= 0:
                    bits[row, number >> 6] |= 1 << (number & 63)
    return bits, bounds


@helper
def _fill(totals: np.ndarray, matches: np.ndarray, size: int, wanted: int, unit: int) -> None:
    """chrF's statistics, or for words BLEU's."""
    for order in range(len(matches)):
        given = max(0, size - order)
        if unit == WORDS:
            totals[2 * order], totals[2 * order + 1] = matches[order], given
            totals[2 * order + 2] = wanted
        else:
            totals[3 * order], totals[3 * order + 1] = (
                given * (wanted > order),
                max(0, wanted - order),
            )
            totals[3 * order + 2] = matches[order]


@helper
def _add(sums: np.ndarray, voters: np.ndarray, row: int, other: int, value: float) -> None:
    value *= 0.5 if row == other else 1.0  # A row meets itself in both directions.
    for voter in range(voters.shape[1]):
        sums[row, voter] += value * voters[other, voter]


@kernel
def _by_edits(
    data: np.ndarray,
    lines: np.ndarray,
    offsets: np.ndarray,
    voters: np.ndarray,
    sums: np.ndarray,
    unit: int,
    kind: int,
) -> None:
    """ROUGE-L if the edits are only insertions and deletions, and otherwise the error rate."""
    for index in range(len(offsets) - 1):
        first, rows = offsets[index], offsets[index + 1] - offsets[index]
        units, starts = units_of(unit, data, lines[first : first + rows + 1])
        costs = np.empty(len(units) + 1, np.int64)
        for ours in range(rows):
            given = units[starts[ours] : starts[ours + 1]]
            for theirs in range(ours + 1):
                wanted = units[starts[theirs] : starts[theirs + 1]]
                edits, both = levenshtein(given, wanted, costs, kind), len(given) + len(wanted)
                value = 100 * (both - edits) / max(1, both) if kind == INDELS else float(-edits)
                _add(sums, voters, first + ours, first + theirs, value)
                _add(sums, voters, first + theirs, first + ours, value)
        if kind != INDELS:
            for row in range(first, first + rows):
                for voter in range(sums.shape[1]):
                    sums[row, voter] *= 100 * rows / max(1, len(units))
