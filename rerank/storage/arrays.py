"""`Lists` as named NumPy arrays, which load without parsing or running code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rerank.data import Layout, Lists, Sparse, Texts

ARRAY_NAMES = (
    *("ids", "offsets", "text-offsets", "text", "dense"),
    *("sparse-offsets", "sparse-columns", "sparse-values"),
)
_EXTRAS = "total", "gain", "system", "cut_off"
_ROW_NAMES = "name-offsets", "names"
OPTIONAL_ARRAYS = *_EXTRAS, *_ROW_NAMES  # Saved if the lists have them


def arrays_of(lists: Lists) -> dict[str, np.ndarray]:
    text = lists.text
    arrays = lists.ids, lists.offsets, text.offsets, text.data, lists.dense, *lists.sparse.arrays
    extras = {name: lists.extras[name] for name in _EXTRAS if name in lists.extras}
    if lists.names is not None:
        extras |= dict(zip(_ROW_NAMES, (lists.names.offsets, lists.names.data), strict=True))
    return dict(zip(ARRAY_NAMES, arrays, strict=True)) | extras


def lists_of(
    arrays: Mapping[str, np.ndarray], layout: Layout, names: Sequence[str], absent_is_zero: bool
) -> Lists:
    ids, offsets, text_offsets, text, dense, *entries = (arrays[name] for name in ARRAY_NAMES)
    texts, sparse = Texts(text_offsets, text), Sparse(entries[0], entries[1], entries[2], names)
    extras = {name: arrays[name] for name in _EXTRAS if name in arrays}
    documents = Texts(*map(arrays.__getitem__, _ROW_NAMES)) if "names" in arrays else None
    lists = Lists(ids, offsets, texts, layout, dense, sparse, extras=extras, names=documents)
    return replace(lists, absent_is_zero=absent_is_zero)
