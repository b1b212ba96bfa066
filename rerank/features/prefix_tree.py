"""Token sequences as a prefix tree, cut into windows that a transformer can take in one pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from rerank.data import offsets_of, owners
from rerank.runtime.kernels import kernel


@dataclass(frozen=True)
class Window:
    """Nodes in depth-first order. Each step of a sequence asks one node for one next token."""

    tokens: np.ndarray  # [nodes]
    depths: np.ndarray  # [nodes]
    sequences: np.ndarray  # [steps], which sequence takes the step
    nodes: np.ndarray  # [steps]
    targets: np.ndarray  # [steps]

    def visible(self) -> np.ndarray:
        """[nodes, nodes]: whether the second is the first or one of its ancestors."""
        order = np.arange(len(self.depths))
        later = order[:, None] > order
        # A node's subtree ends at the first later node that is no deeper.
        ended = np.logical_or.accumulate(later & (self.depths[:, None] <= self.depths))
        return (order[:, None] >= order) & ~ended


def windows(sequences: Sequence[list[int]], size: int) -> Iterator[Window]:
    """Cover sequences of two or more tokens. Only a longer sequence makes a window exceed `size`.

    Attention takes time quadratic in a window, so small ones are worth repeating a prefix for.
    """
    order = np.array(sorted(range(len(sequences)), key=sequences.__getitem__))
    ordered = [sequences[index] for index in order.tolist()]
    tokens = np.fromiter(chain.from_iterable(ordered), np.int64)
    offsets = offsets_of(list(map(len, ordered)))
    nodes, starts = _number_nodes(tokens, offsets, size)
    owner = owners(offsets)
    for first, stop in pairwise([*np.flatnonzero(starts).tolist(), len(order)]):
        steps = offsets[first] + np.flatnonzero(nodes[offsets[first] : offsets[stop]] >= 0)
        made = steps[np.unique(nodes[steps], return_index=True)[1]]
        depths = made - offsets[owner[made]]
        yield Window(tokens[made], depths, order[owner[steps]], nodes[steps], tokens[steps + 1])


@kernel
def _number_nodes(
    tokens: np.ndarray, offsets: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each token's node within its window, and whether each sequence starts a window. A last token
    is only predicted, so its node is −1. Sorted, a sequence shares most with the one before."""
    nodes, starts = np.full(len(tokens), -1), np.zeros(len(offsets) - 1, np.bool_)
    count = before = 0
    for index in range(len(starts)):
        start, length, shared = offsets[index], offsets[index + 1] - offsets[index] - 1, 0
        most = min(length, start - before - 1)
        while shared < most and tokens[start + shared] == tokens[before + shared]:
            shared += 1
        if index == 0 or count + length - shared > size:
            starts[index], count, shared = True, 0, 0
        for depth in range(length):
            nodes[start + depth] = nodes[before + depth] if depth < shared else count
            count += depth >= shared
        before = start
    return nodes, starts
