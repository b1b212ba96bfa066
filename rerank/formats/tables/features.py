"""Which fields are features, and their numbers."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from rerank.data import MAX_COLUMNS, offsets_of
from rerank.errors import Misread, RerankError, listed
from rerank.formats.tables.names import Key, dotted, is_bookkeeping, is_giveaway, label_of, plain
from rerank.formats.tables.sample import Field, Fields, Finder
from rerank.formats.tables.values import (
    ABSENT,
    Fault,
    Values,
    likelihood_in,
    looks_numeric,
)

SUMMARIES = "mean", "min", "sum", "last"
_NO_SCORES = re.compile(r"(.*_)?(tokens?|offsets?|bytes|mask|embeddings?|vector)|(top|prompt)_.*")
_OF_REQUEST = re.compile(
    r"doc|request|.*(configs?|arguments|args|params|parameters|settings|epoch|time|stamp|status_code)|.*/.*"
)
_LARGEST_GRADE = 100  # Whole numbers in an array that go higher are ids.
_LOOKED_AT = 50


@dataclass(frozen=True)
class Feature:
    key: Key
    summary: str = ""  # Of an array: one of `SUMMARIES`, or "only" if it holds one number


def features_of(
    fields: Fields, rows: list[Any], used: Collection[Key], finder: Finder, count: int
) -> tuple[dict[str, Feature], dict[str, str], bool]:
    """By label; why other numbers are left out; and whether a `features` key declares them.

    The first `count` rows are those of the first file.
    """
    if "features" in finder.given:
        return _given(fields, rows, finder), {}, False
    declared = [key for key in fields if key[:1] == ("features",) and key[1:]]
    features, left = dict[str, Feature](), dict[str, str]()
    for key in declared:
        features |= _columns(label_of(key[1:]), key, fields[key])
    for key, own in () if declared else fields.items():
        if not key or key in used or not _holds_numbers(own, count):
            continue
        if cause := _why_not(key, own):
            left[dotted(key)] = cause
        else:
            features |= _columns(label_of(key), key, own)
    if len(features) > MAX_COLUMNS:
        raise RerankError(f"{finder.table} has more than the limit of {MAX_COLUMNS:,} features")
    return features, left, bool(declared)


def with_expected(
    features: dict[str, Feature], is_declared: bool, fields: Fields, rows: list[Any], finder: Finder
) -> dict[str, Feature]:
    """A few values may hide what a model reads: they are all null, or each array has one item."""
    expected = finder.expected
    wanted = [*expected.runs, *(expected.columns if expected.is_request else ())]
    if expected.fuses and not expected.runs and "features" not in finder.given:
        wanted += [name for name in _names_in(rows) if all(key[:1] != (name,) for key in fields)]
    known = {label.lower() for label in features}
    if not (lacking := [label for label in wanted if label.lower() not in known]):
        return features
    if not finder.is_whole and len(lacking) < len(wanted):
        raise Misread(f"{finder.table}: the first records have no score of {listed(lacking)}")
    start, features = ("features",) * is_declared, dict(features)
    keys = {label_of(key[len(start) :]): key for key in fields if key[: len(start)] == start}
    names = _names_in(rows)
    for label in lacking:
        stem, _, summary = label.rpartition(":")
        key = (*start, *label.split("."))
        if label in keys:
            features[label] = Feature(keys[label], "only" * (fields[keys[label]].kinds == {list}))
        elif summary in SUMMARIES and stem in keys:
            features[label] = Feature(keys[stem], summary)
        elif key[0] in names and any(own is not ABSENT for own in Values(rows).at(key).objects()):
            fields[key], features[label] = Field.of([None] * len(rows)), Feature(key)
    return features


def _names_in(rows: list[Any]) -> list[str]:
    names = dict.fromkeys(chain.from_iterable(row for row in rows if isinstance(row, dict)))
    return [name for name in names if isinstance(name, str)]


def _given(fields: Fields, rows: list[Any], finder: Finder) -> dict[str, Feature]:
    features: dict[str, Feature] = {}
    for name in filter(None, finder.given["features"].split(",")):
        stem, _, summary = name.rpartition(":")
        if key := finder.lookup(name, fields, rows):
            features |= _columns(label_of(key), key, fields[key])
        elif summary in SUMMARIES and (key := finder.lookup(stem, fields, rows)):
            features[f"{label_of(key)}:{summary}"] = Feature(key, summary)
        elif "features" in finder.required:
            raise finder.lacks("features", name, fields)
    return features


def _columns(label: str, key: Key, own: Field) -> dict[str, Feature]:
    if own.kinds != {list}:
        return {label: Feature(key)}
    if all(
        len(items) <= 1 and not any(isinstance(x, dict) for x in items) for items in own.filled()
    ):
        return {label: Feature(key, "only")}
    return {f"{label}:{summary}": Feature(key, summary) for summary in SUMMARIES}


def _holds_numbers(own: Field, count: int) -> bool:
    """Mostly. Any other values are then faults, and are named when they are read."""
    if own.kinds <= {int, float, bool}:
        return any(value is not None for value in islice(own.values, count))
    values = [value for value in own.values[:count] if value is not None and value != ""]
    if own.kinds == {list}:
        items = [_score_of(item) for item in islice(chain(*values), _LOOKED_AT) if item is not None]
        return bool(items) and all(isinstance(item, int | float) for item in items)
    values = values[:_LOOKED_AT]
    return 2 * sum(map(looks_numeric, values)) >= len(values) > 0


def _why_not(key: Key, own: Field) -> str:
    if is_bookkeeping(key):
        return "it only counts or names things"
    if is_giveaway(key):
        return "its name says that it may give the answer away"
    if own.level == "record" and any(_OF_REQUEST.fullmatch(plain(name)) for name in key):
        return "it describes the request"
    if own.level == "record" and any(value in (np.inf, -np.inf) for value in own.values):
        return "it is not finite"
    if own.kinds == {list}:
        items = [item for item in chain.from_iterable(own.filled()) if item is not None]
        are_ids = set(map(type, items)) == {int} and max(items) > _LARGEST_GRADE
        if _NO_SCORES.fullmatch(plain(key[-1])) or are_ids:
            return "its arrays hold no scores"
    return ""


def _score_of(item: Any) -> Any:
    """A token is an object with a `logprob`; in vLLM, the first such among some by their ids."""
    if not isinstance(item, dict):
        return item if (likelihood := likelihood_in(item)) is None else likelihood
    if "logprob" in item:
        return item["logprob"]
    first = next(iter(item.values()), None)
    return first.get("logprob", item) if isinstance(first, dict) else item


def summaries(values: Values) -> dict[str, np.ndarray]:
    """Of each row's array. NaN where that is empty; and under "only", infinite if it is longer."""
    items, sizes = values.items()
    offsets = offsets_of(sizes)
    if len(items) and getattr(items, "kind", "struct") in ("struct", "list", "large_list"):
        items = Values(list(map(_score_of, items.objects())))
    try:
        numbers = items.numbers()
    except Fault as fault:
        raise Fault(int(offsets.searchsorted(fault.index, "right")) - 1, fault.cause) from None
    is_there = ~np.isnan(numbers)  # A prompt's first token has no probability.
    numbers, offsets = numbers[is_there], offsets_of(is_there)[offsets]
    filled = np.flatnonzero(np.diff(offsets))
    starts, stops = offsets[filled], offsets[filled + 1]
    found = {name: np.full(len(sizes), np.nan) for name in (*SUMMARIES, "only")}
    if filled.size:
        found["sum"][filled] = np.add.reduceat(numbers, starts)
        found["mean"][filled] = found["sum"][filled] / (stops - starts)
        found["min"][filled] = np.minimum.reduceat(numbers, starts)
        found["last"][filled] = numbers[stops - 1]
        found["only"][filled] = np.where(stops - starts == 1, numbers[starts], np.inf)
    return found
