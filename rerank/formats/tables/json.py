"""JSON: a record on each line, or one document that holds them all."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from rerank.data import Texts, numerals, paste
from rerank.errors import RerankError
from rerank.formats.base import SAMPLE_RECORDS
from rerank.formats.columns import Column
from rerank.formats.files import (
    MAX_WHOLE_BYTES,
    TOO_LARGE,
    Chunk,
    by_file,
    display_name,
    read_text,
)
from rerank.formats.limits import parse_json, require_shallow
from rerank.formats.outputs import FilePath
from rerank.formats.tables.arrow import ArrowValues
from rerank.formats.tables.documents import as_record
from rerank.formats.tables.editing import Edits
from rerank.formats.tables.memory import Records
from rerank.formats.tables.names import ONLY
from rerank.formats.tables.reading import Table
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.rows import Part
from rerank.formats.tables.values import Values

_LINE = rb"[^ \t\r\n].*"
_MARK = os.urandom(16).hex()  # Which no user's text holds


class JsonLines(Table):
    def __init__(self, first: Chunk, rest: Iterator[Chunk]) -> None:
        self.name, self.opened, self.rest, self.records = first.file, [first], rest, list[Any]()
        self.is_sampled = False  # Whether `records` are all

    def sample(self, count: int | None) -> list[Any]:
        for chunk in self.opened:
            wanted = None if count is None else count - len(self.records)
            ends = [line.end() for line in islice(re.finditer(_LINE, chunk.data.data), wanted)]
            head = Chunk(
                chunk.data[: max(ends, default=-1) + 1], chunk.file, chunk.first_line, len(ends)
            )
            self.records += _objects(head).records.objects()
            if len(self.records) == count:
                return self.records
            self.opened += islice(self.rest, 1)
        self.is_sampled = True
        return self.records

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        if self.is_sampled:
            yield partial(Part, Values(self.records), partial(_where, self.opened))
            return
        schema = _schema(self.records or self.sample(SAMPLE_RECORDS), roles)
        for chunk in self._chunks():
            yield partial(_part, chunk, schema, roles.is_declared)

    def edited(self, roles: Roles, edits: Edits) -> Iterator[bytes]:
        names = "|".join(map(re.escape, edits.fields)).encode()
        for chunk in self._chunks():
            lines = Column.of([chunk]).filled().text
            if not edits.are_columns(roles) or re.search(rb'"(%b)"' % names, chunk.data.data):
                records = (edits.applied(as_record(_as_written(x)), roles) for x in lines.strings())
                yield b"".join(_dumped(record) + b"\n" for record in records if record is not None)
                continue
            fields, kept = edits.take(len(lines))  # Each line keeps its own spelling.
            opening = Texts.from_spans(lines.data, lines.offsets[:-1], lines.offsets[1:] - 2)
            added: Any = chain(
                *((f", {json.dumps(name)}: ", numerals(v)) for name, v in fields.items())
            )
            yield paste(opening, *added, "}").take(np.flatnonzero(kept)).data.tobytes()

    def _chunks(self) -> Iterator[Chunk]:
        opened, self.opened = self.opened, []
        return (chunk for chunk in chain(opened, self.rest) if not chunk.is_blank())


def _part(chunk: Chunk, schema: Any, is_strict: bool) -> Part:
    """Arrow is quick, but only Python's parser takes every record, tells a null from an absent
    key, and says which line is wrong."""
    if schema is None:
        return _objects(chunk)
    import pyarrow as pa
    from pyarrow import json as arrow

    require_shallow(chunk)
    how = arrow.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1)
    parse = arrow.ParseOptions(schema, unexpected_field_behavior="error" if is_strict else "ignore")
    with suppress(pa.ArrowInvalid):
        table = arrow.read_json(pa.py_buffer(chunk.data), how, parse)
        table.validate(full=True)
        is_by_line = len(table) == chunk.lines or len(table) == len(Column.of([chunk]).filled())
        if is_by_line and not any(_has_nulls(a) for column in table.columns for a in column.chunks):
            return Part(ArrowValues(table), partial(_where, [chunk]))
    return _objects(chunk)


def _has_nulls(array: Any) -> bool:
    if array.null_count:
        return str(array.type) != "null"
    if hasattr(array, "values"):
        return _has_nulls(array.values)
    return any(_has_nulls(array.field(index)) for index in range(array.type.num_fields))


def _schema(records: list[Any], roles: Roles) -> Any:
    """Of the keys that are read. Arrow would take some strings for dates, and a score that starts
    whole for an integer."""
    keys = roles.record_keys()
    if keys is None or "sparse" in roles.of_row:
        return None
    if any(name.isdecimal() for key in keys for name in key):
        return None
    import pyarrow as pa

    scores = {feature.key[-1] for feature in roles.features.values()}
    scores |= {*roles.of_row.get("gain", ())}
    paths = [tuple(name for name in key if name != ONLY) for key in keys]

    def type_of(values: list[Any], path: tuple[str, ...]) -> Any:
        values = [value for value in values if value is not None]
        if values and all(isinstance(value, dict) for value in values):
            depth = len(path)
            names = {own[depth]: None for own in paths if own[:depth] == path and own[depth:]}
            if roles.is_declared:  # So that Arrow notices a feature that is new
                names |= dict.fromkeys(chain.from_iterable(values))
            if not names:
                raise TypeError("objects that are read whole may have any keys")
            types = {n: type_of([v.get(n) for v in values], (*path, n)) for n in names}
            # Sparse features may first show in any row. Arrow then fails, and Python reads them.
            return pa.struct({"sparse": pa.null()} | types)
        if values and all(isinstance(value, list) for value in values):
            return pa.list_(type_of(list(chain.from_iterable(values)), path))
        kinds = set(map(type, values))
        if kinds == {int} and path[-1] not in scores:
            return pa.int64()
        if kinds == {bool}:
            return pa.bool_()
        return pa.float64() if kinds & {int, float} else pa.string()

    with suppress(TypeError):
        return pa.schema(type_of(records, ()))
    return None


def _objects(chunk: Chunk) -> Part:
    require_shallow(chunk)
    lines, records = Column.of([chunk]).filled(), list[Any]()
    try:
        records.extend(map(json.loads, lines.text.strings()))
    except ValueError as error:
        cause = f"this is not JSON: {getattr(error, 'msg', error)}"
        raise lines.error(len(records), cause) from None
    if not all(isinstance(record, dict) for record in records):
        lines.require(np.array([isinstance(x, dict | list) for x in records]), "expected an object")
        records = list(map(as_record, records))
    return Part(Values(records), partial(_where, [chunk]))


def _where(chunks: list[Chunk], index: int) -> str:
    lines = Column.of(chunks).filled()
    return f"{lines.file}:{lines.lines[index]}"


class _Spelt:
    """A number that would not come back from a float as it was written."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def _number(text: str) -> Any:
    value = float(text)
    return value if repr(value) == text else _Spelt(text)


_as_written = json.JSONDecoder(parse_float=_number).decode


def _dumped(value: Any, indent: int | None = None) -> bytes:
    text = json.dumps(value, ensure_ascii=False, indent=indent, default=lambda x: f"{_MARK}{x}")
    if _MARK in text:
        text = re.sub(f'"{_MARK}([^"]*)"', r"\1", text)
    # Half a surrogate pair goes back to the escape that it came as.
    return text.encode(errors="backslashreplace")


class Document(Records):
    def __init__(self, text: str, name: str) -> None:
        super().__init__(parse_json(text, name), name)
        self.text = text

    def edited(self, roles: Roles, edits: Edits) -> Iterator[bytes]:
        [value] = Records(_as_written(self.text), self.name).edited(roles, edits)
        yield _dumped(value, 2 if "\n" in self.text.strip() else None) + b"\n"


def tables(chunks: Iterator[Chunk]) -> Iterator[Table]:
    for rest in by_file(chunks):
        first = next(chunk for chunk in rest if not chunk.is_blank())
        line, *more = islice(re.finditer(_LINE, first.data.data), 2)
        is_record = line[0][:1] + line[0].rstrip()[-1:] in ([b"{}", b"[]"] if more else [b"{}"])
        later = [] if more else list(islice(rest, 1))
        if is_record and (more or later):
            yield JsonLines(first, chain(later, rest))
        else:
            document = Document(_whole_text(chain([first], later, rest)), first.file)
            is_line = is_record and document.view.records[:1] == [document.value]
            yield JsonLines(first, iter(())) if is_line else document


def _whole_text(chunks: Iterator[Chunk]) -> str:
    texts, size = [], 0
    for chunk in chunks:
        if (size := size + len(chunk.data)) > MAX_WHOLE_BYTES:
            raise RerankError(f"{chunk.file}: {TOO_LARGE}; write a record on each line")
        texts.append(chunk.text(0, len(chunk.data)))
    return "".join(texts)


def documents(paths: Sequence[FilePath]) -> Iterator[Table]:
    return (Document(read_text(path, any_lines=True), display_name(path)) for path in paths)
