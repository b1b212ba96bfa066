"""The entropy and expected values under softmax(linear scores), and their gradient, on the CPU.

Each pass reads a list once, while it is in the cache, and needs neither padding nor torch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from rerank.data import Lists, Shard, add_row, dot_row
from rerank.runtime.kernels import helper, vector_kernel
from rerank.runtime.threads import threaded_map

_NEGLIGIBLE = -14.0  # A row this far below its list's best has under a millionth of its share.
_PART_VALUES, _MOST_PARTS = 500_000, 16
_FEW_BLOCKS = 4  # Not worth threads


def linear_term(
    values_of: Callable[[Shard], np.ndarray], shard: Shard, point: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """A `Term`: the entropy, then the expectation of each column of `values_of(shard)`, less its
    value in each list's first row."""
    lists = shard.load()
    sums, back = _term(lists, values_of(shard), point, np.zeros(lists.rows, np.float32))
    return sums, lambda slopes: back(slopes)[0]


def network_term(
    lists: Lists, values: np.ndarray, weights: np.ndarray, layers: Any, blocks: Sequence[Any]
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The same with an MLP's scores added, given its `Inputs` for each block of the lists. The
    gradient is by the dense weights and then by its layers."""
    mapping = threaded_map if len(blocks) > _FEW_BLOCKS else map
    starts = np.cumsum([0, *(len(inputs.differences) for inputs in blocks)])

    def forward(inputs: Any) -> tuple[np.ndarray, np.ndarray]:
        hidden = layers.activations(inputs.differences @ layers.row, inputs)
        return hidden, hidden @ layers.output

    activations, scores = zip(*mapping(forward, blocks), strict=True)
    sums, back = _term(lists, values, weights, np.concatenate(scores))

    def gradient(slopes: np.ndarray) -> np.ndarray:
        by_weights, by_scores = back(slopes)

        def backward(block: int) -> np.ndarray:
            inputs, inner = blocks[block], activations[block]
            by_output, by_lists = _back(inner, by_scores[starts[block] :], inputs.sizes)
            parts = inputs.differences.T @ inner, inputs.contexts.T @ by_lists, by_lists.sum(axis=0)
            return np.concatenate([*((part * layers.output).ravel() for part in parts), by_output])

        by_layers = np.sum(list(mapping(backward, range(len(blocks)))), axis=0, dtype=np.float64)
        return np.append(by_weights[: lists.dense.shape[1]], by_layers)

    return sums, gradient


@vector_kernel
def _back(
    hidden: np.ndarray, by_scores: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn each activation h into (1 − h²) · its row's slope. Returns Σ h · slope for each unit,
    and the sums of the new values for each list."""
    width, row = hidden.shape[1], 0
    by_output, by_lists = np.zeros(width, np.float32), np.zeros((len(sizes), width), np.float32)
    for index in range(len(sizes)):
        for _ in range(sizes[index]):
            slope = by_scores[row]
            for unit in range(width):
                value = hidden[row, unit]
                by_output[unit] += slope * value
                hidden[row, unit] = slope * (np.float32(1) - value * value)
                by_lists[index, unit] += hidden[row, unit]
            row += 1
    return by_output, by_lists


def _term(
    lists: Lists, values: np.ndarray, point: np.ndarray, added: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]]:
    """For linear scores plus `added`, which it overwrites. The way back may be taken once, and
    gives the gradient by the point and by each row's score."""
    features, weights = (lists.dense, lists.sparse.arrays), point.astype(np.float32)
    logs, shares = added, np.empty(lists.rows, np.float32)
    # Parts depend on the lists alone, so the sums do not depend on the number of threads.
    size = (lists.dense.size + len(lists.sparse.values)) // (_PART_VALUES + 4 * len(point))
    parts = [lists.offsets]
    if size > 1:
        rows = np.linspace(0, lists.rows, min(size, _MOST_PARTS) + 1)
        parts = [lists.offsets[i : j + 1] for i, j in pairwise(lists.offsets.searchsorted(rows))]

    def total(kernel: Callable[..., np.ndarray], vector: np.ndarray) -> np.ndarray:
        work = partial(kernel, features, values, logs, shares, vector)
        return sum(threaded_map(work, parts) if len(parts) > 1 else map(work, parts))  # type: ignore[return-value]

    def back(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return total(partial(_gradient, len(point)), slopes.astype(np.float32)), shares

    return total(_expect, weights), back


@vector_kernel
def _expect(
    features: tuple,
    values: np.ndarray,
    logs: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """`logs` come with scores to add, and leave with the logarithm of the softmax in `shares`."""
    width = values.shape[1]
    sums, expected = np.zeros(1 + width), np.zeros(width, np.float32)
    for index in range(len(offsets) - 1):
        start, stop = np.uint64(offsets[index]), np.uint64(offsets[index + 1])
        top = np.float32(-np.inf)
        for row in range(start, stop):
            logs[row] += dot_row(features, row, weights)
            top = max(top, logs[row])
        sums[0] += softmax(logs[start:stop], top, shares[start:stop])
        for row in range(start, stop):
            share = shares[row]
            if share:
                for column in range(width):
                    expected[column] += share * np.float32(
                        values[row, column] - values[start, column]
                    )
        for column in range(width):
            sums[1 + column] += expected[column]
            expected[column] = 0
    return sums


@vector_kernel
def _gradient(
    size: int,
    features: tuple,
    values: np.ndarray,
    logs: np.ndarray,
    shares: np.ndarray,
    slopes: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """Σ p_i (u_i − Σ p u) · features_i, where u_i = slopes · (−log p_i, values_i).

    Each of `shares` becomes its row's factor in that sum, and each of `logs` its u."""
    gradient, width = np.zeros(size), values.shape[1]
    for index in range(len(offsets) - 1):
        start, stop = np.uint64(offsets[index]), np.uint64(offsets[index + 1])
        mean = 0.0
        for row in range(start, stop):
            if shares[row]:
                value = -slopes[0] * logs[row]
                for column in range(width):
                    value += slopes[1 + column] * np.float32(
                        values[row, column] - values[start, column]
                    )
                logs[row] = value
                mean += shares[row] * value
        for row in range(start, stop):
            if shares[row]:
                shares[row] *= logs[row] - mean
                add_row(features, row, shares[row], gradient)
    return gradient


@helper
def softmax(scores: np.ndarray, top: np.float32, shares: np.ndarray) -> np.float32:
    """Fill `shares`, turn `scores` into their logarithms, and return the entropy."""
    total = np.float32(0)
    for row in range(len(scores)):
        shares[row] = exp_of_negative(scores[row] - top)
        total += shares[row]
    shift, factor, entropy = top + np.log(total), np.float32(1) / total, np.float32(0)
    for row in range(len(scores)):
        scores[row] -= shift
        shares[row] *= factor
        entropy -= shares[row] * scores[row]
    return entropy


@helper
def exp_of_negative(value: Any) -> np.float32:
    """e^x = (e^(x/32))^32, by a series. Unlike the C library's, this uses vector instructions."""
    x = np.float64(value if value > _NEGLIGIBLE else np.float32(0)) / 32
    power = 1 / 120 + x * (1 / 720 + x * (1 / 5040))
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * power))))
    for _ in range(5):
        power *= power
    return np.float32(power) if value > _NEGLIGIBLE else np.float32(0)
