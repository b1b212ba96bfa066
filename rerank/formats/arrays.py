"""`Lists` as NumPy arrays, which load without parsing or running code."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rerank.formats.outputs import FilePath, replacing
from rerank.lists import Layout, Lists
from rerank.sparse import Sparse
from rerank.texts import Texts

FORMAT_VERSION = 1
ARRAY_NAMES = (
    *("ids", "offsets", "text-offsets", "text", "dense"),
    *("sparse-offsets", "sparse-columns", "sparse-values"),
)


def arrays_of(lists: Lists) -> tuple[np.ndarray, ...]:
    text = lists.text
    return lists.ids, lists.offsets, text.offsets, text.data, lists.dense, *lists.sparse.arrays


def lists_of(arrays: Sequence[np.ndarray], layout: Layout, names: Sequence[str]) -> Lists:
    ids, offsets, text_offsets, text, dense, starts, columns, values = arrays
    sparse = Sparse(starts, columns, values, names)
    return Lists(ids, offsets, Texts(text_offsets, text), layout, dense, sparse)


def bytes_of(lists: Lists) -> int:
    return sum(array.nbytes for array in arrays_of(lists))


def save_lists(lists: Lists, path: FilePath) -> None:
    header = FORMAT_VERSION, dict(lists.layout), list(lists.sparse.names), lists.absent_is_zero
    names = json.dumps(header).encode()
    with replacing(path) as file:
        np.savez(file, np.frombuffer(names, np.uint8), *arrays_of(lists))


def load_lists(path: FilePath) -> Lists:
    with np.load(path) as file:
        header, *arrays = file.values()
    _, layout, names, *flags = json.loads(header.tobytes())
    return replace(
        lists_of(arrays, layout, names), absent_is_zero=flags[0] if flags else not layout
    )
