"""JSON lines, with a row on each."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count
from operator import attrgetter, itemgetter
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from rerank.data import MAX_ID, MAX_MAGNITUDE, Lists, Sparse, Texts
from rerank.formats.base import Format, Piece
from rerank.formats.columns import Column
from rerank.formats.files import Chunk

Value = Annotated[float, msgspec.Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Name = Annotated[str, msgspec.Meta(pattern=r"^\S+\Z")]
Id = Annotated[int, msgspec.Meta(ge=0, le=MAX_ID)]


class Row(msgspec.Struct, gc=False):
    id: Id | Name
    text: str
    features: dict[Name, Value] = {}
    sparse: dict[Name, Value] = {}
    gain: Value | None = None


def read_jsonl(chunks: Iterable[Chunk], *_: object) -> Iterator[Piece]:
    """Each chunk's rows. The first row sets what all must have, and `keys` grows as they come."""
    first, numbers, keys = None, dict[str, int](), list[str]()
    for chunk in chunks:
        if not len(lines := Column.of([chunk]).filled()):
            continue
        if first is None:
            first = _any_row(lines, 0)
            decoder: Any = msgspec.json.Decoder(_type_like(first))
        rows: list[Any] = []
        try:
            rows.extend(map(decoder.decode, lines.text.strings()))
        except msgspec.DecodeError:
            raise lines.error(len(rows), _difference(first, _any_row(lines, len(rows)))) from None
        ids, texts, features, sparse, gains = (
            list(map(attrgetter(name), rows)) for name in Row.__struct_fields__
        )
        if keyed := isinstance(first.id, str):
            new = [key for key in dict.fromkeys(ids) if key not in numbers]
            numbers.update(zip(new, count(len(keys))))
            keys += new
        yield partial(
            Lists.from_rows,
            np.array(list(map(numbers.get, ids)) if keyed else ids),
            Texts.of(texts),
            {name: np.fromiter(map(itemgetter(name), features), float) for name in first.features},
            Sparse.of(sparse),
            keys=keys if keyed else None,
            **({} if first.gain is None else {"gain": np.array(gains)}),
        )


def _any_row(lines: Column, index: int) -> Row:
    try:
        return msgspec.json.decode(lines.text[index], type=Row)
    except msgspec.DecodeError as error:
        raise lines.error(index, str(error)) from None


def _type_like(first: Row) -> type:
    """Known names also decode several times faster than names that must be checked."""
    names, width = Literal[*first.features or "_"], len(first.features)
    features = Annotated[dict[names, Value], msgspec.Meta(min_length=width, max_length=width)]  # type: ignore[valid-type]
    fields: list[Any] = [
        ("id", Name if isinstance(first.id, str) else Id),
        ("text", str),
        ("features", features) if width else ("features", features, {}),
        ("sparse", dict[Name, Value], {}),
        ("gain", None, None) if first.gain is None else ("gain", Value),
    ]
    return msgspec.defstruct("Row", fields, kw_only=True, gc=False)


def _difference(first: Row, row: Row) -> str:
    if row.features.keys() != first.features.keys():
        return f"the features differ from the first row's: {', '.join(first.features)}"
    if type(row.id) is not type(first.id):
        return "ids must be all numbers or all strings"
    return "every row needs a gain, or none"


FORMAT = Format(read_jsonl, r'\{\s*"(id|text|features|sparse|gain)".*')
