"""Values that Arrow holds. Its own conversions would import pandas, so we read its buffers."""

from typing import Any

import numpy as np

from rerank.data import Texts
from rerank.formats.tables.names import ONLY
from rerank.formats.tables.values import ABSENT, Values

_NUMBERS = "int", "uint", "double", "float", "halffloat", "bool"


class ArrowValues(Values):
    def __init__(self, array: Any) -> None:
        """`array` may also be a table, whose values are its records."""
        self.array = array
        self.kind = "table" if hasattr(array, "schema") else _kind(array.type)

    def __len__(self) -> int:
        return len(self.array)

    def objects(self) -> list[Any]:
        return self.array.to_pylist(maps_as_pydicts="lossy")

    def field(self, name: str) -> Values:
        if self.kind not in ("table", "struct") or name == ONLY:
            return super().field(name)
        schema = self.array.schema if self.kind == "table" else self.array.type
        if (index := schema.get_field_index(name)) < 0:
            return Values([ABSENT] * len(self))
        if self.kind == "struct":
            return ArrowValues(self.array.flatten()[index])
        column = self.array.column(index)
        return ArrowValues(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())

    def items(self) -> tuple[Values, np.ndarray]:
        if self.kind not in ("list", "large_list") or self.array.null_count:
            return super().items()
        bounds = self._bounds(self.kind == "large_list")
        return ArrowValues(self.array.values[bounds[0] : bounds[-1]]), np.diff(bounds)

    def numbers(self) -> np.ndarray:
        if self.kind not in _NUMBERS or self.array.null_count:
            return super().numbers()
        array = self.array
        if str(array.type) not in ("int64", "int32", "double"):  # Casts take long to import.
            array = array.cast("double", safe=False)
        numbers = _buffer(array, str(array.type), len(array))
        return self.finite(numbers.astype(np.float64, copy=False))

    def texts(self) -> Texts:
        if self.array.null_count:
            return super().texts()
        if self.kind in ("string", "large_string"):
            bounds = self._bounds(self.kind == "large_string")
            data = np.frombuffer(self.array.buffers()[2] or b"", np.uint8)
            data = data[bounds[0] : bounds[-1]].copy()
            return Texts.from_spans(data, bounds[:-1] - bounds[0], bounds[1:] - bounds[0])
        if self.kind in ("string_view", "int", "uint"):
            return ArrowValues(self.array.cast("large_string")).texts()
        if self.kind == "dictionary":
            return ArrowValues(self.array.cast(self.array.type.value_type)).texts()
        return super().texts()

    def are_texts(self) -> bool:
        return "string" in self.kind and not self.array.null_count

    def or_null(self) -> Values:
        return self

    def _bounds(self, is_large: bool) -> np.ndarray:
        return _buffer(self.array, "int64" if is_large else "int32", len(self) + 1).astype(np.int64)


def _kind(arrow_type: Any) -> str:
    return str(arrow_type).partition("<")[0].rstrip("0123456789")


def _buffer(array: Any, dtype: str, count: int) -> np.ndarray:
    if not (data := array.buffers()[1]):
        return np.zeros(count, dtype)
    return np.frombuffer(data, dtype, array.offset + count)[array.offset :]
