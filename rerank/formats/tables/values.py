"""What kind of values a field holds in a table's first records."""

import re
from contextlib import suppress
from numbers import Real
from typing import Any

from rerank.data import MAX_ID

_TRUTHS = {"true": "1", "false": "0"}


def are_lines(ids: list[Any]) -> bool:
    """Small whole numbers, with few gaps."""
    if not all(type(id_) in (int, float, Cell) and as_number(id_) is not None for id_ in ids):
        return False
    numbers = {as_number(id_) or 0 for id_ in ids}
    is_plain = all(re.fullmatch(r"(0|[1-9]\d*)(\.0)?", str(id_)) for id_ in ids)
    return is_plain and max(numbers) <= min(MAX_ID, 1000 + 20 * len(numbers))


class Cell(str):
    """A CSV file's text, which may also spell a number."""

    __slots__ = ()


def as_number(value: Any) -> float | None:
    if isinstance(value, Cell):
        with suppress(ValueError):
            text = value.strip().lower()
            return float(_TRUTHS.get(text, text) if "_" not in text else "")
    return float(value) if isinstance(value, Real) else None


def are_numbers(values: list[Any]) -> bool:
    return all(as_number(value) is not None for value in values if value != "")


def are_mostly_numbers(values: list[Any]) -> bool:
    """The other values are then faults, and are named when they are read."""
    filled = [Cell(v) if type(v) is str and "." in v else v for v in values if v != ""]
    return sum(as_number(_undecorated(value)) is not None for value in filled) > len(filled) / 2


def _undecorated(value: Any) -> Any:
    """Without what a spreadsheet adds to a number, so that its column is not taken for text."""
    return (
        Cell(re.sub(r"[,\s%$€£'()]", "", value).replace("−", "-"))
        if isinstance(value, Cell)
        else value
    )


def are_texts(values: list[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def are_scalars(values: list[Any]) -> bool:
    return all(isinstance(value, str | Real) for value in values)


def are_references(values: list[Any]) -> bool:
    return all(
        are_scalars(v if isinstance(v, list) else [v]) and not isinstance(v, bool) for v in values
    )
