"""JSON lines: our own, with a row on each line, and Sockeye's, with a list on each."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, count
from operator import attrgetter, itemgetter
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from rerank.formats.columns import Column
from rerank.formats.files import Chunk
from rerank.lists import MAX_ID, MAX_MAGNITUDE, Lists
from rerank.sparse import Sparse
from rerank.texts import Texts

Value = Annotated[float, msgspec.Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Name = Annotated[str, msgspec.Meta(pattern=r"^\S+\Z")]
Id = Annotated[int, msgspec.Meta(ge=0, le=MAX_ID)]


class Row(msgspec.Struct, gc=False):
    id: Id | Name
    text: str
    features: dict[Name, Value] = {}
    sparse: dict[Name, Value] = {}
    gain: Value | None = None


def read_jsonl(chunks: Iterable[Chunk]) -> Iterator[Lists]:
    """Each chunk's rows. The first row sets what all must have, and `keys` grows as they come."""
    first, numbers, keys = None, dict[str, int](), list[str]()
    for chunk in chunks:
        if not len(lines := Column.of([chunk], chunk.file).filled()):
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
        yield Lists.from_rows(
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


def read_sockeye(lines: Column) -> Lists:
    """Its scores are costs, one for each factor. They become `cost`, `cost1` and so on."""
    lines, ids, texts, costs = lines.filled(), [], [], []
    for index, line in enumerate(lines.text.strings()):
        try:
            record = json.loads(line)  # Only this parser takes the -Infinity of an empty input.
            own = record.get("translations") or [record["translation"]]
            scores = record["scores"] if "translations" in record else [record["score"]]
            number, values = (
                record["sentence_id"] - 1,
                np.array(scores, float).reshape(len(own), -1),
            )
            if not any(own):
                values = np.zeros((len(own), 0))
            elif not (np.abs(values) <= MAX_MAGNITUDE).all():
                raise ValueError("a score is not finite")
            if not (
                isinstance(number, int) and 0 <= number <= MAX_ID and set(map(type, own)) == {str}
            ):
                raise ValueError("sentence_id counts from 1, and translations are strings")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise lines.error(index, f"this is not Sockeye's JSON output ({error})") from None
        ids.append([number] * len(own))
        texts.append(own)
        costs.append(values)
    width = max(values.shape[1] for values in costs)
    for index, values in enumerate(costs):
        if values.shape[1] not in (0, 1, width):
            raise lines.error(index, f"expected {width} scores for each translation")
    dense = np.concatenate(
        [np.pad(values, ((0, 0), (0, width - values.shape[1]))) for values in costs]
    )
    columns = {f"cost{factor or ''}": column for factor, column in enumerate(dense.T)}
    return Lists.from_rows(np.concatenate(ids), Texts.of(chain.from_iterable(texts)), columns)
