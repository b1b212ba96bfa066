"""Telling whether some lists are those that a model was trained on."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

import numpy as np

from rerank.data import Lists, owners
from rerank.features.spec import added_labels
from rerank.runtime.hashing import combine
from rerank.runtime.kernels import kernel

_SENTENCE_BYTES = 24  # A shorter reference, such as "B" or "42", belongs to many inputs.
_MOST_KEPT = 1024
_STANDARD_ERRORS, _LEAST_SHARE = 3, 0.02


def identities(lists: Lists) -> np.ndarray:
    """A 32-bit hash for each judged list, whatever its id, its metric and its added features.

    A sentence of reference stands for its input, even once that is decoded anew. Any other list is
    known by its rows as well.
    """
    hashes, is_short = np.zeros(len(lists), np.int64), np.ones(len(lists), bool)
    # Rows with gains may be judged with or without their references.
    if lists.inputs.references and "gain" not in lists.extras:
        reference = lists.inputs.references[0].take(lists.ids)
        hashes, is_short = reference.hashes(), np.diff(reference.offsets) <= _SENTENCE_BYTES
    if is_short.any():
        hashes[is_short] += _of_rows(lists.select(np.flatnonzero(is_short)))
    return (hashes >> 32).astype("<u4")


def fingerprint(identities: np.ndarray) -> dict[str, Any]:
    """A few kilobytes for JSON. The smallest hashes are a random sample that any other set of
    lists can draw too (Broder 1997)."""
    distinct, counts = np.unique(identities, return_counts=True)
    return {
        "lists": len(identities),
        "repeated": int(counts[counts > 1].sum()),
        "sum": int(identities.sum(dtype=np.uint64)),
        "smallest": b64encode(distinct[:_MOST_KEPT].astype("<u4").tobytes()).decode(),
    }


def covered(fingerprint: Mapping[str, Any], identities: np.ndarray) -> float:
    """The share of these lists that are among the fingerprint's; 0 if chance explains it.

    Different inputs can have equal lists. A new list meets an old one about as often as the old
    ones meet each other (Good 1953).
    """
    known = fingerprint["lists"]
    if (known, fingerprint["sum"]) == (len(identities), int(identities.sum(dtype=np.uint64))):
        return 1.0
    smallest = np.frombuffer(b64decode(fingerprint["smallest"]), "<u4")
    sample = identities if len(smallest) < _MOST_KEPT else identities[identities <= smallest[-1]]
    if not len(sample):
        return 0.0
    found, chance = np.isin(sample, smallest).mean(), (fingerprint["repeated"] + 1) / (known + 2)
    error = np.sqrt(chance * (1 - chance) * (1 / len(sample) + 2 / known))
    if found - chance < max(_STANDARD_ERRORS * error, _LEAST_SHARE):
        return 0.0
    return float((found - chance) / (1 - chance))


def _of_rows(lists: Lists) -> np.ndarray:
    """From the texts, gains and own features. A sum of those does not depend on their order, or on
    which are sparse."""
    own, sparse = lists.without(added_labels(lists.layout)), lists.sparse
    added = tuple(added_labels(sparse.names))
    is_own = np.array([not name.startswith(added) for name in sparse.names], bool)
    numbers = np.column_stack([own.dense, lists.extras.get("gain", np.zeros(lists.rows))])
    entries = _bits(sparse.values) * is_own[sparse.columns]
    sums = _bits(numbers).sum(axis=1) + np.bincount(owners(sparse.offsets), entries, lists.rows)
    return _chained(lists.text.hashes() + sums.astype(np.int64), lists.offsets)


def _bits(values: np.ndarray) -> np.ndarray:
    """Whole numbers, which add exactly in any order."""
    return (values.clip(-1e38, 1e38).astype(np.float32) + 0).view(np.int32).astype(np.int64)


@kernel
def _chained(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    result = np.ones(len(offsets) - 1, np.int64)
    for index in range(len(result)):
        for row in range(offsets[index], offsets[index + 1]):
            result[index] = combine(result[index], hashes[row])
    return result
