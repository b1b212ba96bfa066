"""A table's columns, whether Arrow arrays or lists of Python values, as our own arrays."""

from collections.abc import Sequence
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from rerank.data import MAX_MAGNITUDE, Texts
from rerank.errors import quoted
from rerank.formats.tables.roles import Key, value_at
from rerank.formats.tables.values import as_number


class Fault(Exception):
    def __init__(self, index: int, cause: str) -> None:
        self.index, self.cause = index, cause


def column(rows: Any, key: Key) -> Any:
    """`rows` is a list, an Arrow table or an array of structs."""
    if isinstance(rows, list):
        return [value_at(row, key) for row in rows] if key else rows
    for part in key:
        rows = rows[part].combine_chunks() if hasattr(rows, "schema") else _child(rows, part)
    return rows


def _child(structs: Any, name: str) -> Any:
    return structs.flatten()[structs.type.get_field_index(name)]


def flattened(lists: Any) -> tuple[Any, np.ndarray]:
    """All the items of a column of lists, and how many each has."""
    if not isinstance(lists, list):
        return lists.flatten(), _array(lists.value_lengths().fill_null(0).cast("int64"), np.int64)
    lists = [[] if items is None else items for items in lists]
    _require([isinstance(items, list) for items in lists], lists, "a list")
    return list(chain.from_iterable(lists)), np.fromiter(map(len, lists), np.int64, len(lists))


def numbers(values: Any) -> np.ndarray:
    if (
        not isinstance(values, list)
        and not values.null_count
        and _kind(values) in ("int", "uint", "double", "float", "halffloat", "bool")
    ):
        name = str(values.type)
        if name in ("int64", "int32", "double"):  # Arrow's casts take long to import.
            result = _array(values, np.dtype(name).type).astype(np.float64, copy=False)
        else:
            result = _array(values.cast("double", safe=False), np.float64)
    else:
        values = as_list(values)
        is_plain = set(map(type, values)) <= {float, int, bool}
        result = np.array(values if is_plain else list(map(as_number, values)), np.float64)
    _require(np.abs(result) <= MAX_MAGNITUDE, values, "a finite number")
    return result


def texts(values: Any) -> Texts:
    """A missing text is an empty one, and a number is spelt out."""
    if (
        not isinstance(values, list)
        and not values.null_count
        and _kind(values) in ("string", "large_string")
    ):
        _, offsets, data = values.buffers()
        bounds = np.frombuffer(offsets, np.int32 if _kind(values) == "string" else np.int64)
        bounds = bounds[values.offset :][: len(values) + 1].astype(np.int64)
        return Texts.from_spans(
            np.frombuffer(data or b"", np.uint8).copy(), bounds[:-1], bounds[1:]
        )
    if set(map(type, values := as_list(values))) != {str}:
        _require([isinstance(value, str | Real | None) for value in values], values, "text")
        values = list(map(spelt, values))
    return Texts.of(values)


def spelt(value: Any) -> str:
    if isinstance(value, float) and (value != value or value.is_integer()):  # As pandas holds them
        return "" if value != value else str(int(value))
    return "" if value is None else str(value)


def as_list(values: Any, rows: np.ndarray | None = None) -> list[Any]:
    if isinstance(values, list):
        return values if rows is None else list(map(values.__getitem__, rows.tolist()))
    return (values if rows is None else values.take(rows)).to_pylist()


def _kind(array: Any) -> str:
    return str(array.type).rstrip("0123456789")


def _array(values: Any, dtype: type[np.generic]) -> np.ndarray:
    """Arrow's own conversion would import pandas."""
    return np.frombuffer(values.buffers()[1] or b"", dtype, values.offset + len(values))[
        values.offset :
    ]


def _require(good: Sequence[bool] | np.ndarray, values: Any, what: str) -> None:
    if not np.all(good):
        [value] = as_list(values, np.array([index := int(np.argmin(good))]))
        found = "nothing" if value is None or value == "" else quoted(str(value))
        raise Fault(index, f"expected {what}, but found {found}")
