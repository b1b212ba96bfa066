"""BLEU (Papineni et al. 2002), with sacreBLEU's conventions.

The statistics are Moses's: matches and total for each n-gram order, then the reference length.
"""

import math
from typing import Any

import numpy as np

from rerank.compiled import helper, kernel
from rerank.hashing import combine, find_slot, table_size
from rerank.metrics.base import Metric, References
from rerank.metrics.words import hash_words
from rerank.parallel import over_ranges
from rerank.ragged import Selection
from rerank.texts import Texts
from rerank.version import __version__

ORDERS = 4
LENGTH, REFERENCE_LENGTH = 1, 2 * ORDERS
_TINY = 1e-30  # Keeps 0 / 0 at 0, and gradients finite.


def bleu(totals: Any, softness: float = 0.0) -> Any:
    """100 · exp(−max(0, r/c − 1)) · (Π matches_n / total_n)^¼, over `totals[0]` to `totals[8]`."""
    precision, smoothing = 1.0, 1.0
    for order in range(ORDERS):
        matches, total = totals[2 * order], totals[2 * order + 1]
        # The k-th order without a match counts 2^−k matches, as in mteval.
        smoothing = smoothing * (1.0 - 0.5 * (matches == 0))
        precision = precision * (matches + smoothing * (matches == 0)) / (total + (total == 0))
    shortfall = totals[REFERENCE_LENGTH] / (totals[LENGTH] + _TINY) - 1
    brevity = math.e ** (-0.5 * (shortfall + (shortfall**2 + softness**2 + _TINY) ** 0.5))
    return 100 * brevity * precision**0.25 * (totals[0] > 0) * (totals[2 * ORDERS - 1] > 0)


class Bleu(Metric):
    name = "BLEU"
    length_column, size_column = LENGTH, REFERENCE_LENGTH
    formula = staticmethod(bleu)

    def statistics(
        self, text: Texts, ids: np.ndarray, offsets: np.ndarray, references: References
    ) -> np.ndarray:
        text = self.prepared(text)
        # Each list's references, side by side.
        lines = (ids[:, None] + len(references[0]) * np.arange(len(references))).ravel()
        selection = Selection([len(reference) for reference in references], lines)
        wanted = self.prepared(Texts.gather(references, selection))
        result = np.zeros((len(text), 2 * ORDERS + 1), np.float32)

        def count(start: int, stop: int) -> None:
            own = wanted.offsets[start * len(references) : stop * len(references) + 1]
            _count_lists(
                text.data, text.offsets, offsets[start : stop + 1], wanted.data, own, result
            )

        if len(ids):
            over_ranges(count, len(ids), grain=100)
        return result

    def signature(self, references: int) -> str:
        case = "lc" if self.lowercase else "mixed"
        settings = f"nrefs:{references}|case:{case}|eff:no|tok:{self.tokenize}|smooth:exp"
        return f"{self.name}|{settings}|rerank:{__version__}"


@kernel
def _count_lists(
    text: np.ndarray,
    text_offsets: np.ndarray,
    offsets: np.ndarray,
    references: np.ndarray,
    reference_offsets: np.ndarray,
    statistics: np.ndarray,
) -> None:
    count = (len(reference_offsets) - 1) // (len(offsets) - 1)
    words = np.empty(0, np.int64)
    for index in range(len(offsets) - 1):
        own = reference_offsets[index * count : (index + 1) * count + 1]
        keys, allowed, lengths = _reference_ngrams(references, own)
        # A slot's count of uses is valid only for the row that it is stamped with.
        used, stamps = np.zeros(len(keys), np.int64), np.zeros(len(keys), np.int64)
        for row in range(offsets[index], offsets[index + 1]):
            start, stop = text_offsets[row], text_offsets[row + 1]
            if len(words) < stop - start:
                words = np.empty(2 * (stop - start), np.int64)
            length = hash_words(text, start, stop, words)
            for first in range(length):
                key = 0
                for order in range(min(ORDERS, length - first)):
                    key = combine(key, words[np.uint64(first + order)]) | 1
                    slot = np.uint64(find_slot(keys, key))
                    if keys[slot] == 0:
                        break  # No longer n-gram from here can match either.
                    used[slot] = used[slot] + 1 if stamps[slot] == row + 1 else 1
                    stamps[slot] = row + 1
                    statistics[row, 2 * order] += used[slot] <= allowed[slot]
            for order in range(ORDERS):
                statistics[row, 2 * order + 1] = max(0, length - order)
            statistics[row, REFERENCE_LENGTH] = _closest(lengths, length)


@kernel
def _reference_ngrams(
    data: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A hash table of n-grams, their highest counts in any reference, and the lengths."""
    words = np.empty((offsets[-1] - offsets[0]) // 2 + 1, np.int64)
    keys = np.zeros(table_size(ORDERS * len(words)), np.int64)
    allowed = np.zeros(len(keys), np.int64)
    lengths = np.empty(len(offsets) - 1, np.int64)
    for line in range(len(lengths)):
        counts = np.zeros(len(keys), np.int64)
        lengths[line] = hash_words(data, offsets[line], offsets[line + 1], words)
        for first in range(lengths[line]):
            key = 0
            for order in range(min(ORDERS, lengths[line] - first)):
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
