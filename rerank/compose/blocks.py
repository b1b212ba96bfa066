"""Lists are composed a block at a time, which bounds the memory and stays in the CPU's cache."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rerank.data import Lists

_BLOCK_BYTES = 1 << 20


def blocks_of(lists: Lists) -> Iterator[tuple[Lists, int, slice]]:
    """Some lists, the position of the first, and which of the rows are theirs."""
    sizes = lists.text.offsets[lists.offsets]
    firsts = sizes[:-1].searchsorted(range(0, sizes[-1], _BLOCK_BYTES)).tolist()
    for first, stop in pairwise(sorted({*firsts, len(lists)})):
        block = lists if stop - first == len(lists) else lists.select(np.arange(first, stop))
        yield block, first, slice(*lists.offsets[[first, stop]])
