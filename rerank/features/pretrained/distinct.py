"""The work that lists hold: each list's distinct texts, with keys for the cache."""

from dataclasses import dataclass

import numpy as np

from rerank.data import Lists, Texts, first_equal, offsets_of, owners
from rerank.runtime.hashing import combine
from rerank.runtime.kernels import kernel


@dataclass(frozen=True)
class DistinctRows:
    offsets: np.ndarray  # [lists + 1]
    text: Texts  # [distinct]
    source: Texts | None  # [lists]
    keys: np.ndarray  # [distinct], a hash of the text, the rest of its list, and the source
    of_rows: np.ndarray  # [rows], each row's place among the distinct ones

    @classmethod
    def of(cls, lists: Lists, *, with_source: bool, in_order: bool) -> "DistinctRows":
        """Unless `in_order`, the order of a list's rows makes no difference."""
        hashes, owner = lists.text.hashes(), owners(lists.offsets)
        first = first_equal(hashes, lists.offsets)
        kept = np.flatnonzero(first == np.arange(lists.rows))
        if not in_order:
            kept = kept[np.lexsort((hashes[kept], owner[kept]))]
        places = np.empty(lists.rows, np.int64)
        places[kept] = np.arange(len(kept))
        offsets = offsets_of(np.bincount(owner[kept]))
        source = lists.source() if with_source else None
        seeds = np.zeros(len(lists), np.int64) if source is None else source.hashes()
        keys = _keys(hashes[kept], offsets, seeds)
        return cls(offsets, lists.text.take(kept), source, keys, places[first])

    def span(self, index: int) -> np.ndarray:
        return np.arange(self.offsets[index], self.offsets[index + 1])


@kernel
def _keys(hashes: np.ndarray, offsets: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    keys = np.empty_like(hashes)
    for index in range(len(seeds)):
        whole = seeds[index]
        for row in range(offsets[index], offsets[index + 1]):
            whole = combine(whole, hashes[row])
        for row in range(offsets[index], offsets[index + 1]):
            keys[row] = combine(whole, hashes[row])
    return keys
