"""Every row of a list scored against every other, as minimum Bayes risk needs.

A utility takes lists and `voters` [rows, V], and returns [rows, V]: for each row i and voter v, the
sum over the rows j of its list of u(row i, against row j) · voters[j, v]. A repeated text is scored
once, and no matrix of pairs is kept. The texts have already been normalised.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rerank.answers import Answers
from rerank.data import MAX_MAGNITUDE, Lists, Texts, first_equal
from rerank.errors import RerankError, option
from rerank.features.pairwise import by_edits, by_ngrams, shared_ngrams
from rerank.metrics.bleu import ORDERS, sentence_bleu
from rerank.metrics.chrf import CHARACTER_ORDERS, f_score
from rerank.metrics.edits import INDELS, SUBSTITUTIONS
from rerank.metrics.rouge import ngram_f_measure
from rerank.metrics.words import CHARACTERS, LETTERS, WORDS, units_of
from rerank.runtime.kernels import callback
from rerank.runtime.threads import threaded_map

Utility = Callable[[Lists, np.ndarray], np.ndarray]
Function = Callable[[list[str]], Sequence[Sequence[float]]]

MAX_TEXTS = 20_000  # Different ones in a list
_LONG, _PARTS = 512, 16  # A list with more texts is shared among threads, in so many parts.
_BATCH_BYTES = 50_000  # Of shorter lists, for a thread to take at once


class _Distinct(NamedTuple):
    """Each list's different texts, with the summed votes of the rows that have them."""

    text: Texts
    offsets: np.ndarray
    voters: np.ndarray
    numbers: np.ndarray  # [rows]: each one's text

    @classmethod
    def of(cls, lists: Lists, voters: np.ndarray) -> "_Distinct":
        firsts = first_equal(lists.text.hashes(), lists.offsets)
        kept = np.flatnonzero(firsts == np.arange(lists.rows))
        offsets = kept.searchsorted(lists.offsets)
        _require_few(lists, np.diff(offsets))
        if len(kept) == lists.rows:
            return cls(lists.text, offsets, np.ascontiguousarray(voters, np.float64), kept)
        numbers = kept.searchsorted(firsts)
        summed = np.column_stack([np.bincount(numbers, voter) for voter in voters.T])
        return cls(lists.text.take(kept), offsets, summed, numbers)


def _require_few(lists: Lists, sizes: np.ndarray) -> None:
    if sizes.max(initial=0) > MAX_TEXTS:
        raise RerankError(
            f"input {lists.keys()[int(sizes.argmax())]} has {sizes.max():,} different texts, and "
            f"mbr, which compares every pair, has a limit of {MAX_TEXTS:,}; "
            f"{option('feature', 'consensus')} approximates it in linear time"
        )


def of_ngrams(
    unit: int, orders: int, formula: Callable, lists: Lists, voters: np.ndarray
) -> np.ndarray:
    distinct = _Distinct.of(lists, voters)
    text, compiled = distinct.text, callback(formula)

    def comparing(first: int, offsets: np.ndarray) -> Callable[..., None]:
        units, starts = units_of(unit, text.data, text.offsets[first:][: offsets[-1] + 1])
        shared = shared_ngrams(units, starts, offsets, orders)
        return partial(by_ngrams, *shared, starts, unit, compiled)

    return _sums(distinct, comparing)


def rouge_l(lists: Lists, voters: np.ndarray) -> np.ndarray:
    return _by_edits(WORDS, INDELS, lists, voters)[0]


def _by_edits(
    unit: int, kind: int, lists: Lists, voters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sums, and each row's length."""
    distinct = _Distinct.of(lists, voters)
    text, lengths = distinct.text, np.empty(len(distinct.text))

    def comparing(first: int, offsets: np.ndarray) -> Callable[..., None]:
        units, starts = units_of(unit, text.data, text.offsets[first:][: offsets[-1] + 1])
        lengths[first:][: offsets[-1]] = np.diff(starts)
        return partial(by_edits, units, starts, kind)

    return _sums(distinct, comparing), lengths[distinct.numbers]


def fewest_edits(unit: int, lists: Lists, voters: np.ndarray) -> np.ndarray:
    """−100 · edits / the mean length of the list's rows.

    A corpus's error rate sums edits. Over each other row's own length, one very short row would
    outweigh all the rest.
    """
    # With equal shares as exactly 1, the sums are whole numbers, so that ties stay ties.
    scales = np.maximum.reduceat(np.abs(voters), lists.offsets[:-1]).repeat(lists.sizes, axis=0)
    shares = voters / np.where(scales > 0, scales, 1)
    sums, lengths = _by_edits(unit, SUBSTITUTIONS, lists, shares)
    factors = 100 * lists.sizes / np.add.reduceat(lengths, lists.offsets[:-1]).clip(min=1)
    return scales * (sums * factors.repeat(lists.sizes)[:, None])


def vote(answers: Answers, offsets: np.ndarray, voters: np.ndarray) -> np.ndarray:
    """100 for an equal answer. A row without one agrees with nothing."""
    groups = answers.groups(offsets)
    votes = np.column_stack([np.bincount(groups, voter, len(groups)) for voter in voters.T])
    return 100 * votes[groups] * answers.given[:, None]


def custom(function: Function, name: str, lists: Lists, voters: np.ndarray) -> np.ndarray:
    """`function(texts)` gives one list's matrix: [i][j] scores text i against text j."""
    text, offsets, voters, numbers = _Distinct.of(lists, voters)
    texts, sums = text.strings(), np.empty(voters.shape)
    for id_, (start, stop) in zip(lists.ids.tolist(), pairwise(offsets), strict=True):
        where, size = f"the utility {name}, on input {id_}", stop - start
        try:
            matrix = np.asarray(function(texts[start:stop]), np.float64)
        except Exception as error:
            raise RerankError(f"{where}, failed: {error!r}") from error
        if matrix.shape != (size, size) or not (np.abs(matrix) <= MAX_MAGNITUDE).all():
            raise RerankError(f"{where}, must give {size} by {size} finite numbers")
        sums[start:stop] = matrix @ voters[start:stop]
    return sums[numbers]


UTILITIES: dict[str, Utility] = {
    "chrf": partial(of_ngrams, LETTERS, CHARACTER_ORDERS, f_score),
    "bleu": partial(of_ngrams, WORDS, ORDERS, sentence_bleu),
    "wer": partial(fewest_edits, WORDS),
    "cer": partial(fewest_edits, CHARACTERS),
    "rouge1": partial(of_ngrams, WORDS, 1, ngram_f_measure),
    "rouge2": partial(of_ngrams, WORDS, 2, ngram_f_measure),
    "rougeL": rouge_l,
}


def _sums(distinct: _Distinct, comparing: Callable[..., Any]) -> np.ndarray:
    """Given some lists' first text and their offsets from it, `comparing` returns the kernel
    for their pairs."""
    text, offsets, voters, numbers = distinct
    sums = np.zeros(voters.shape)

    def work(bounds: tuple[int, int], parts: int = 1) -> None:
        first, last = offsets[bounds[0]], offsets[bounds[1]]
        own = offsets[bounds[0] : bounds[1] + 1] - first
        compare = comparing(first, own)

        def part_sums(part: int) -> np.ndarray:
            result = np.zeros((last - first, voters.shape[1]))
            compare(own, part, parts, voters[first:last], result)
            return result

        sums[first:last] = sum(threaded_map(part_sums, range(parts), 1 if parts == 1 else None))

    is_long = np.diff(offsets) > _LONG
    is_new = np.diff(text.offsets[offsets[:-1]] // _BATCH_BYTES, prepend=-1) > 0
    starts = np.flatnonzero(is_new | is_long | np.roll(is_long, 1)).tolist()
    batches = [bounds for bounds in pairwise([*starts, len(is_long)]) if not is_long[bounds[0]]]
    deque(threaded_map(work, batches, 1 if len(batches) < 2 else None), maxlen=0)
    for index in np.flatnonzero(is_long).tolist():
        work((index, index + 1), _PARTS)
    return sums[numbers]
