"""JSON lines: our own, with a row on each line, and Sockeye's, with a list on each."""

import json
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from rerank.formats.columns import Column
from rerank.lists import MAX_ID, MAX_MAGNITUDE, Lists
from rerank.sparse import Sparse
from rerank.texts import Texts

Value = Annotated[float, msgspec.Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Name = Annotated[str, msgspec.Meta(pattern=r"^\S+\Z")]


class Row(msgspec.Struct, gc=False):
    id: Annotated[int, msgspec.Meta(ge=0, le=MAX_ID)] | Name
    text: str
    features: dict[Name, Value] = {}
    sparse: dict[Name, Value] = {}
    gain: Value | None = None


def read_jsonl(lines: Column) -> Lists:
    lines, decoder = lines.filled(), msgspec.json.Decoder(Row)
    rows: list[Row] = []
    try:
        rows.extend(map(decoder.decode, lines.text.strings()))
    except msgspec.DecodeError as error:
        raise lines.error(len(rows), str(error)) from None
    ids, texts, features, sparse, gains = (
        list(map(attrgetter(name), rows)) for name in Row.__struct_fields__
    )

    def require_alike(kinds: Any, cause: str) -> None:
        """`kinds` says something of each row, which must be as for the first."""
        values = list(kinds)
        if values.count(values[0]) != len(values):
            raise lines.error(
                next(i for i, value in enumerate(values) if value != values[0]), cause
            )

    require_alike(
        map(dict.keys, features),
        f"the features differ from the first row's: {', '.join(features[0])}",
    )
    require_alike(map(type, ids), "ids must be all numbers or all strings")
    require_alike(map(type, gains), "every row needs a gain, or none")
    numbers, keys = (
        Column(Texts.of(ids), lines.lines, lines.file).numbered()
        if isinstance(ids[0], str)
        else (np.array(ids), None)
    )
    columns = {name: np.fromiter(map(itemgetter(name), features), float) for name in features[0]}
    extras = {} if gains[0] is None else {"gain": np.array(gains)}
    return Lists.from_rows(
        numbers, Texts.of(texts), columns, Sparse.of(sparse), keys=keys, **extras
    )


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
