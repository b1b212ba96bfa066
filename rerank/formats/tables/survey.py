"""A sample of records, laid out as the fields that their inputs and their rows have."""

from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, NamedTuple

from rerank.errors import Misread
from rerank.formats.tables.names import DOUBTFUL_REFERENCES, Key, dotted, name_of, proposals
from rerank.formats.tables.sample import Field, Fields, Finder, fields_of
from rerank.formats.tables.shapes import Shape, shape_of, sizes_of
from rerank.formats.tables.values import value_at

_OF_SYSTEMS = "model", "system", "generator"  # What a record may say of several rows at once


class Sample(NamedTuple):
    records: list[Any]
    in_first_file: int
    is_whole: bool


@dataclass
class Survey:
    shape: Shape
    records: list[Any]
    held: list[list[Any]]  # Each record's rows
    rows: list[Any]
    sizes: list[int]
    of_records: Fields
    of_rows: Fields

    @classmethod
    def of(cls, records: list[Any], finder: Finder) -> "Survey":
        outer = fields_of(records)
        has_repeats = _has_repeats(outer, len(records))
        shape = shape_of(records, outer, finder, has_repeats)
        if has_repeats and finder.expected.is_request:
            _require_same_alone(shape, shape_of(records, outer, finder, False), finder)
        if shape.kind == "flat":
            held = [[record] for record in records]
            return cls(shape, records, held, records, [1] * len(records), outer, outer)
        held = [_candidates(record, shape) for record in records]
        rows, sizes = list(chain.from_iterable(held)), list(map(len, held))
        if not rows:
            raise Misread(f"{finder.table} has no candidates")
        survey = cls(shape, records, held, rows, sizes, {}, _row_fields(rows, sizes, outer, shape))
        survey.of_records = {key: own for key, own in outer.items() if survey._is_outside(key)}
        return survey

    def by_row(self, values: Any) -> list[Any]:
        """From a value for each record."""
        return list(chain.from_iterable(map(repeat, values, self.sizes)))

    def _is_outside(self, key: Key) -> bool:
        """Whether a record's field is none of its candidates'."""
        shape = self.shape
        if shape.kind == "wide":
            return all(key[0] not in columns.values() for columns in shape.columns.values())
        if shape.kind == "keyed" and not shape.container:
            return key[0] not in (shape.names or dict(shape.candidates(self.records[0])))
        depth = min(len(key), len(shape.container))
        is_parallel = key in self.of_rows and self.of_rows[key].level == "array"
        # Beside several candidates, an array of `answers` holds theirs.
        is_theirs = is_parallel and max(self.sizes) > 1 and name_of(key) in DOUBTFUL_REFERENCES
        return key[:depth] != shape.container[:depth] and not is_theirs


def _require_same_alone(shape: Shape, alone: Shape, finder: Finder) -> None:
    """A request of one record could not show that records repeat."""
    if shape != alone:
        key = alone.container or (",".join(alone.columns or alone.names),)
        cause = f"the candidates could be the records, or be in {dotted(key)}"
        raise finder.unclear(cause, "candidates", key, "candidates=")


def _has_repeats(fields: Fields, records: int) -> bool:
    """Whether records share an input. One value throughout may just be a data set's name."""
    if records == 1:
        return False
    keys = chain(*proposals("id", tuple(fields)), *proposals("source", tuple(fields)))
    counts = [len(set(fields[key].spelt())) for key in keys if fields[key].are_scalars()]
    return bool(counts) and min((count for count in counts if count > 1), default=1) < records


def _candidates(record: Any, shape: Shape) -> list[Any]:
    if shape.kind in ("keyed", "wide"):
        return [row for _, row in shape.candidates(record)]
    rows = value_at(record, shape.container)
    return rows if isinstance(rows, list) else []


def _row_fields(rows: list[Any], sizes: list[int], outer: Fields, shape: Shape) -> Fields:
    """A row has its own fields, those in parallel arrays, and those of a record of one row."""
    fields, are_single = fields_of(rows), max(sizes) == 1
    for key, own in outer.items():
        if key in fields or key == shape.container[: len(key)]:
            continue
        if own.kinds == {list} and shape.kind in ("nested", "arrays") and sizes_of(own) == sizes:
            fields[key] = Field.of(list(chain.from_iterable(own.filled())), "array")
        elif are_single or (name_of(key) in _OF_SYSTEMS and own.are_scalars()):
            values = list(chain.from_iterable(map(repeat, own.values, sizes)))
            fields[key] = Field(values, own.kinds, "record")
    return fields
