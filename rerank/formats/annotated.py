"""What `annotate` writes: lists with more features."""

import numpy as np

from rerank.compiled import kernel
from rerank.formats.scanning import BAR, is_blank
from rerank.lists import Lists, column_names
from rerank.ragged import owners
from rerank.sparse import Sparse
from rerank.texts import Texts, joined, json_values, numerals, paste


def annotated_lines(lists: Lists, added: Lists, in_place: bool) -> Texts:
    """Each row's own line with the features of `added` after its last one; or else JSON lines."""
    if not in_place:
        return _json_lines(lists, added)
    before, total, after = lists.verbatim
    equals = "=" if lists.absent_is_zero else "= "  # cdec and Joshua write no space.
    pieces: list[Texts | str] = []
    for name, column in zip(added.layout, added.dense.T, strict=True):
        pieces += [f" {name}{equals}", numerals(column)]
    if added.sparse.names:
        pieces.append(_entries(added.sparse, paste(" ", Texts.of(added.sparse.names), equals), ""))
    starts, cuts = before.offsets[:-1], _feature_ends(before.data, before.offsets)
    head = Texts.from_spans(before.data, starts, cuts)
    tail = Texts.from_spans(before.data, cuts, before.offsets[1:] - 1)
    return paste(head, *pieces, tail, total, after)


def _json_lines(lists: Lists, added: Lists) -> Texts:
    keys, ids = lists.inputs.keys, lists.row_ids
    own_ids = numerals(ids) if keys is None else json_values(list(keys)).take(ids)
    pieces: list[Texts | str] = [
        '{"id": ',
        own_ids,
        ', "text": ',
        json_values(lists.text.strings()),
        ', "features": {',
    ]
    names = json_values([*column_names(lists.layout), *added.layout]).strings()
    for number, column in enumerate([*lists.dense.T, *added.dense.T]):
        pieces += [f"{', ' * (number > 0)}{names[number]}: ", numerals(column)]
    pieces.append("}")
    if (sparse := lists.sparse.beside(added.sparse)).names:
        labels = paste(json_values(list(sparse.names)), ": ")
        pieces += [', "sparse": {', _entries(sparse, labels, ", "), "}"]
    if "gain" in lists.extras:
        pieces += [', "gain": ', numerals(lists.extras["gain"])]
    return paste(*pieces, "}")


def _entries(sparse: Sparse, labels: Texts, separator: str) -> Texts:
    """Each row's labels and values."""
    is_later = np.diff(owners(sparse.offsets), prepend=-1) == 0
    values, numbers = np.unique(sparse.values, return_inverse=True)
    entries = paste(
        Texts.of(["", separator]).take(is_later.astype(np.int64)),
        labels.take(sparse.columns.astype(np.int64)),
        numerals(values).take(numbers),
    )
    return joined(entries, sparse.offsets)


@kernel
def _feature_ends(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Where the last feature ends, in lines that end with the ||| before the total."""
    ends = offsets[1:] - 1
    for line in range(len(ends)):
        while data[ends[line] - 1] != BAR:
            ends[line] -= 1
        ends[line] -= 3
        while is_blank(data[ends[line] - 1]):
            ends[line] -= 1
    return ends
