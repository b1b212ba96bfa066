"""`Lists` as NumPy arrays in one file, which loads without parsing or running code."""

import json

import numpy as np

from rerank.formats.files import FilePath, replacing
from rerank.lists import Lists
from rerank.sparse import Sparse
from rerank.texts import Texts

FORMAT_VERSION = 1


def save_lists(lists: Lists, path: FilePath) -> None:
    names = json.dumps([FORMAT_VERSION, dict(lists.layout), list(lists.sparse.names)]).encode()
    arrays = lists.ids, lists.offsets, lists.text.offsets, lists.text.data, lists.dense
    with replacing(path) as file:
        np.savez(file, np.frombuffer(names, np.uint8), *arrays, *lists.sparse.arrays)


def load_lists(path: FilePath) -> Lists:
    with np.load(path) as file:
        header, ids, offsets, text_offsets, text, dense, starts, columns, values = file.values()
    _, layout, names = json.loads(header.tobytes())
    return Lists(
        ids,
        offsets,
        Texts(text_offsets, text),
        layout,
        dense,
        Sparse(starts, columns, values, names),
    )
