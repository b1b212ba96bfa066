"""The share of texts that equal a reference, but for white space at their ends."""

from typing import Any

import numpy as np

from rerank.data import Texts, owners
from rerank.metrics.base import TextMetric
from rerank.metrics.pairs import Pairs
from rerank.metrics.words import hash_sentences


def percent(totals: Any, softness: float, width: int) -> Any:
    return 100 * totals[0] / (totals[1] + (totals[1] == 0))


class Accuracy(TextMetric):
    name, width, size_column = "accuracy", 2, 1
    utility, compares_words = "exact", False
    formula = staticmethod(percent)

    def compare(self, pairs: Pairs) -> np.ndarray:
        wanted = self._hashes(pairs.filled().references).reshape(-1, pairs.count)
        hits = (self._hashes(pairs.text)[:, None] == wanted[owners(pairs.offsets)]).any(axis=1)
        return np.column_stack([hits, np.ones(len(hits))]).astype(np.float32)

    def _hashes(self, text: Texts) -> np.ndarray:
        if self.normalisation.tokenizers:  # They leave spaces where they took marks out.
            return hash_sentences(text.data, text.offsets)
        return Texts.of(map(str.strip, text.strings())).hashes()
