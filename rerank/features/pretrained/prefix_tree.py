"""Token sequences as a prefix tree, cut into windows that a transformer can take in one pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from rerank.data import offsets_of, owners
from rerank.runtime.hashing import combine, number_keys
from rerank.runtime.kernels import kernel


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order. Each step of a sequence asks one node for one next token."""

    tokens: np.ndarray  # [nodes]
    depths: np.ndarray  # [nodes]
    sequences: np.ndarray  # [steps], which sequence takes the step
    nodes: np.ndarray  # [steps]
    targets: np.ndarray  # [steps]

    @classmethod
    def of(cls, sequences: Sequence[list[int]], merge: int = 0) -> "Tree":
        """For sequences of two or more tokens. With `merge`, prefixes that end in the same `merge`
        tokens are one node, which has the history of the first."""
        offsets = offsets_of(list(map(len, sequences)))
        flat = np.fromiter(chain.from_iterable(sequences), np.int64)
        inputs, targets = np.delete(flat, offsets[1:] - 1), np.delete(flat, offsets[:-1])
        offsets -= np.arange(len(offsets))
        nodes, firsts = number_keys(_prefix_keys(inputs, offsets, merge))
        before = np.roll(nodes, 1)
        before[offsets[:-1]] = -1
        places, depths = _depth_first(before[firsts])
        order = np.argsort(places)
        return cls(inputs[firsts[order]], depths[order], owners(offsets), places[nodes], targets)

    def visible(self) -> np.ndarray:
        """[nodes, nodes]: whether the second is the first or one of its ancestors."""
        order = np.arange(len(self.depths))
        later = order[:, None] > order
        # A node's subtree ends at the first later node that is no deeper.
        ended = np.logical_or.accumulate(later & (self.depths[:, None] <= self.depths))
        return (order[:, None] >= order) & ~ended

    def windows(self, size: int) -> Iterator["Tree"]:
        """Subtrees that share out the steps. Only a longer path makes one exceed `size` nodes.

        Attention takes time quadratic in a window, so small ones are worth repeating a prefix for.
        """
        after_leaves = np.flatnonzero(np.diff(self.depths, append=0) <= 0) + 1
        start = 0
        while start < len(self.tokens):
            limits = start, start + size - self.depths[start]
            least, beyond = np.searchsorted(after_leaves, limits, "right")
            stop = after_leaves[max(least, beyond - 1)]
            yield self._window(start, stop)
            start = stop

    def _window(self, start: int, stop: int) -> "Tree":
        # The ancestors of a node are the last ones before it at each lesser depth.
        lowest_since = np.minimum.accumulate(self.depths[start::-1])[::-1]
        ancestors = np.flatnonzero(np.diff(lowest_since))
        kept = np.append(ancestors, np.arange(start, stop))
        steps = np.flatnonzero((start <= self.nodes) & (self.nodes < stop))
        nodes = self.nodes[steps] - start + len(ancestors)
        return Tree(
            self.tokens[kept], self.depths[kept], self.sequences[steps], nodes, self.targets[steps]
        )


@kernel
def _prefix_keys(tokens: np.ndarray, offsets: np.ndarray, merge: int) -> np.ndarray:
    """A hash of the prefix that ends at each token, or of its last `merge` tokens."""
    keys = np.empty(len(tokens), np.int64)
    for sequence in range(len(offsets) - 1):
        start, key = offsets[sequence], 1
        for last in range(start, offsets[sequence + 1]):
            if merge:
                key = 1
                for place in range(max(start, last - merge + 1), last):
                    key = combine(key, tokens[place])
            keys[last] = key = combine(key, tokens[last])
            # A phrase that a sequence repeats gets a new node, so that the model sees the repeat.
            for place in range(start, last if merge else start):
                if keys[place] == keys[last]:
                    keys[last] = combine(keys[last], -1)
    return keys


@kernel
def _depth_first(parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's place in depth-first order, and its depth. Parents come first; a root's is −1."""
    count = len(parents)
    # The extra last entry stands for the roots' parent.
    sizes, free = np.ones(count + 1, np.int64), np.zeros(count + 1, np.int64)
    places, depths = np.empty(count, np.int64), np.full(count + 1, -1)
    for node in range(count - 1, -1, -1):
        sizes[parents[node]] += sizes[node]
    for node in range(count):
        parent = parents[node]
        places[node], depths[node] = free[parent], depths[parent] + 1
        free[node] = places[node] + 1
        free[parent] += sizes[node]
    return places, depths[:count]
