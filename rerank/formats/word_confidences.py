"""A recogniser's confidence in each word, as `Lists` hold it."""

import numpy as np

from rerank.data import Texts

_MOST = 1.05  # A sum over a lattice may round to a little over 1.


def as_probabilities(values: np.ndarray) -> np.ndarray:
    """From those or their logarithms; ∞ for a value that is neither."""
    if (values < 0).any() and not (values > 0).any():
        return np.exp(values)
    return np.where((values < 0) | (values > _MOST), np.inf, values.clip(max=1))


def packed(values: np.ndarray, offsets: np.ndarray) -> Texts:
    """Row i has the values `offsets[i]:offsets[i + 1]`."""
    data = values.astype("<f4").view(np.uint8)
    return Texts.from_spans(data, 4 * offsets[:-1], 4 * offsets[1:])


def unpacked(confidences: Texts) -> np.ndarray:
    return np.delete(confidences.data, confidences.offsets[1:] - 1).view("<f4")
