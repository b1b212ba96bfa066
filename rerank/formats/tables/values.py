"""The one form that a table has inside: a column of JSON's values, which may nest.

`Values` defines every operation on Python's objects. A subclass holds the same values as Arrow or
a CSV file does, and only takes short cuts where they give the same result.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np

from rerank.data import MAX_MAGNITUDE, Texts
from rerank.errors import quoted
from rerank.formats.tables.names import ONLY, Key

_TRUTHS = {"true": 1.0, "false": 0.0}
_VERDICTS = _TRUTHS | dict.fromkeys(("pass", "passed", "correct", "c", "yes"), 1.0)
_VERDICTS |= dict.fromkeys(("fail", "failed", "timeout", "incorrect", "wrong", "i", "no"), 0.0)
_NO_NUMBER = {"", "na", "n/a", "null", "none"}
_PARTS = "text", "output_text", "input_text", "message", "reasoning", "thinking"


class Absent:
    """In place of the value of a key that its record lacks. A null is None."""


ABSENT = Absent()


class Cell(str):
    """A CSV file's text, which may also spell a number."""

    __slots__ = ()


class Fault(Exception):
    def __init__(self, index: int | np.integer, cause: str) -> None:
        self.index, self.cause = int(index), cause


class Values:
    def __init__(self, objects: list[Any]) -> None:
        self._objects = objects

    def __len__(self) -> int:
        return len(self._objects)

    def objects(self) -> list[Any]:
        return self._objects

    def at(self, key: Key) -> "Values":
        values = self
        for name in key:
            values = values.field(name)
        return values

    def field(self, name: str) -> "Values":
        objects = self.objects()
        if name == ONLY:
            for index, items in enumerate(objects):
                if isinstance(items, list) and len(items) > 1:
                    raise Fault(index, f"expected one item, as before, but found {len(items)}")
        try:
            return Values([record[name] for record in objects])
        except (KeyError, TypeError):
            return Values([child(record, name) for record in objects])

    def take(self, indices: np.ndarray) -> "Values":
        return Values(list(map(self.objects().__getitem__, indices.tolist())))

    def items(self) -> tuple["Values", np.ndarray]:
        """All the items of a column of lists, and how many each has."""
        lists = self.objects()
        if set(map(type, lists)) != {list}:
            lists = [[] if items is None else items for items in lists]
            self.require([isinstance(items, list) for items in lists], "a list")
        sizes = np.fromiter(map(len, lists), np.int64, len(lists))
        return Values(list(chain.from_iterable(lists))), sizes

    def numbers(self) -> np.ndarray:
        """NaN where there is a null or an empty cell."""
        objects = self.objects()
        if (kinds := set(map(type, objects))) <= {float, int, bool, NoneType}:
            with suppress(OverflowError):
                numbers = np.array(objects, np.float64)
                nones = objects.count(None) if NoneType in kinds else 0
                if np.count_nonzero(np.abs(numbers) <= MAX_MAGNITUDE) + nones == len(objects):
                    return numbers
        nulls = list(map(_is_no_number, objects))
        found = [0 if null else as_number(x) for x, null in zip(objects, nulls, strict=True)]
        return np.where(nulls, np.nan, self.finite(np.array(found, np.float64)))

    def texts(self) -> Texts:
        """A null is an empty text, and a number is spelt out."""
        objects: list[Any] = self.objects()
        if not set(map(type, objects)) <= {str, Cell}:
            objects = list(map(as_text, objects))
            self.require([text is not None for text in objects], "text")
        return Texts.of(objects)

    def are_texts(self) -> bool:
        return set(map(type, self.objects())) <= {str}

    def or_null(self) -> "Values":
        """Where a key may be absent."""
        return Values([None if value is ABSENT else value for value in self.objects()])

    def finite(self, numbers: np.ndarray) -> np.ndarray:
        if not np.abs(numbers).max(initial=0) <= MAX_MAGNITUDE:
            self.require(np.abs(numbers) <= MAX_MAGNITUDE, "a finite number")
        return numbers

    def require(self, good: Sequence[bool] | np.ndarray, what: str) -> None:
        if np.asarray(good).all():
            return
        index = int(np.argmin(good))
        [value] = self.take(np.array([index])).objects()
        if value is ABSENT:
            raise Fault(index, f"expected {what}, but found nothing: the key is missing")
        found = "nothing" if value is None or value == "" else quoted(str(value))
        raise Fault(index, f"expected {what}, but found {found}")


def child(value: Any, name: str) -> Any:
    if isinstance(value, dict):
        return value.get(name, ABSENT)
    if isinstance(value, list) and (name == ONLY or name.isdecimal()):
        index = 0 if name == ONLY else int(name)
        return value[index] if index < len(value) else None
    return None if value is None else ABSENT


def value_at(record: Any, key: Key) -> Any:
    for name in key:
        record = child(record, name)
    return None if record is ABSENT else record


def as_number(value: Any) -> float | None:
    if isinstance(value, Cell):
        text = value.strip().lower()
        with suppress(ValueError):
            return _TRUTHS[text] if text in _TRUTHS else float(text.replace("_", "?"))
    if isinstance(value, Real | Decimal):
        try:
            return float(value)
        except OverflowError:
            return np.inf
    return None


def likelihood_in(value: Any) -> float | None:
    """Of a harness's pair: a log-probability, and whether greedy decoding would give the text."""
    if isinstance(value, list) and len(value) == 2 and str(value[1]) in ("True", "False"):
        return as_number(Cell(value[0]))
    return None


def as_verdict(value: Any) -> Any:
    """A grader's word as a number; anything else as it is."""
    return _VERDICTS.get(value.strip().lower(), value) if isinstance(value, str) else value


def looks_numeric(value: Any) -> bool:
    """Also in quotes, or with what a spreadsheet adds. That is then a fault, and not just text."""
    if isinstance(value, Cell) or (isinstance(value, str) and "." in value):
        if len(value) > 40:
            return False
        if as_number(Cell(value)) is not None:
            return True
        value = Cell(re.sub(r"[,\s%$€£'()]", "", value).replace("−", "-"))
    return as_number(value) is not None


def _is_no_number(value: Any) -> bool:
    return value is None or (isinstance(value, Cell) and value.strip().lower() in _NO_NUMBER)


def as_text(value: Any) -> str | None:
    """None if it is no text. Of a conversation, that is the last turn."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and (value != value or value.is_integer()):  # As pandas holds them
        return "" if value != value else str(int(value))
    if value is None or value == []:
        return ""
    if is_parts(value):
        said = [part for part in value if part.get("type") not in ("reasoning", "thinking")]
        return "".join(as_text(part.get("text", part.get("content"))) or "" for part in said)
    if is_chat(value):
        return as_text(_said(value[-1]))
    if isinstance(value, list):
        return as_text(value[0]) if len(value) == 1 else None
    return None if isinstance(value, dict | Absent | bytes) else str(value)


def as_prompt(value: Any) -> str | None:
    """Of a conversation, all the turns."""
    if is_chat(value):
        return "\n".join(as_text(_said(turn)) or "" for turn in value)
    return as_text(value)


def is_chat(value: Any) -> bool:
    return _are_objects(value) and all(
        ("role" in turn and "content" in turn) or turn.keys() == {"from", "value"} for turn in value
    )


def _said(turn: dict[str, Any]) -> Any:
    return turn.get("content", turn.get("value"))


def is_parts(value: Any) -> bool:
    """Whether this is one message in several blocks, as chat APIs give it."""
    return _are_objects(value) and (
        any(part.get("type") in _PARTS for part in value)
        or (len(value) == 1 and list(value[0]) == ["text"])
    )


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, dict) for x in value)
