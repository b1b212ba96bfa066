"""JSON: a record on each line, or one document that holds them all."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from rerank.data import Texts, numerals, paste
from rerank.errors import at_line
from rerank.formats.columns import Column
from rerank.formats.files import Chunk, by_file, display_name, opened, read_text, uncompressed_name
from rerank.formats.outputs import FilePath
from rerank.formats.tables.editing import Edits
from rerank.formats.tables.memory import Records
from rerank.formats.tables.reading import Part, Table, table_format
from rerank.formats.tables.roles import SAMPLE_RECORDS, Roles

_PEEK_BYTES = 1 << 20


class JsonLines(Table):
    def __init__(self, first: Chunk, rest: Iterator[Chunk]) -> None:
        self.name, self.chunks = first.file, chain([first], rest)
        lines = islice(re.finditer(rb"[^ \t\r\n].*", first.data.data), SAMPLE_RECORDS)
        self.head = Chunk(
            first.data[: max(line.end() for line in lines) + 1], first.file, first.first_line, 0
        )

    def sample(self) -> list[Any]:
        return _objects(self.head).records

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        schema = (
            None
            if "sparse" in roles.of_row or roles.shape == "keyed"
            else _schema(self.sample(), roles)
        )
        return (partial(_part, chunk, schema) for chunk in self.chunks if not chunk.is_blank())

    def edited(self, roles: Roles, edits: Edits) -> Iterator[bytes]:
        names = "|".join(map(re.escape, edits.fields)).encode()
        for chunk in self.chunks:
            if not edits.are_columns(roles) or re.search(rb'"(%b)"' % names, chunk.data.data):
                records = (edits.applied(record, roles) for record in _objects(chunk).records)
                yield b"".join(_dumped(record) + b"\n" for record in records if record is not None)
                continue
            lines = Column.of([chunk]).filled().text  # Each keeps its own spelling.
            fields, kept = edits.take(len(lines))
            opening = Texts.from_spans(lines.data, lines.offsets[:-1], lines.offsets[1:] - 2)
            added: Any = chain(
                *((f", {json.dumps(name)}: ", numerals(v)) for name, v in fields.items())
            )
            yield paste(opening, *added, "}").take(np.flatnonzero(kept)).data.tobytes()


def _part(chunk: Chunk, schema: Any) -> Part:
    """Arrow is quick, but only Python's parser takes every record, and says which is wrong."""
    if schema is not None:
        import pyarrow as pa
        from pyarrow import json as arrow

        how = arrow.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1)
        strictly = arrow.ParseOptions(schema, unexpected_field_behavior="error")
        with suppress(pa.ArrowInvalid):
            table = arrow.read_json(pa.py_buffer(chunk.data), how, strictly)
            table.validate(full=True)
            if not any(values.null_count for values in table.columns):
                return Part(table, lambda index: _objects(chunk).where(index))
    return _objects(chunk)


def _schema(records: list[Any], roles: Roles) -> Any:
    """Arrow would take some strings for dates, and a score that starts whole for an integer."""
    import pyarrow as pa

    scores = {key[-1] for key in (*roles.features.values(), roles.of_row.get("gain")) if key}

    def type_of(values: list[Any], name: str = "") -> Any:
        values = [value for value in values if value is not None]
        if values and all(isinstance(value, dict) for value in values):
            names = dict.fromkeys(chain.from_iterable(values))
            return pa.struct({key: type_of([v.get(key) for v in values], key) for key in names})
        if values and all(isinstance(value, list) for value in values):
            return pa.list_(type_of(list(chain.from_iterable(values)), name))
        kinds = set(map(type, values))
        if kinds == {int} and name not in scores:
            return pa.int64()
        return (
            pa.bool_() if kinds == {bool} else pa.float64() if kinds & {int, float} else pa.string()
        )

    return pa.schema(type_of(records))


def _objects(chunk: Chunk) -> Part:
    lines, records = Column.of([chunk]).filled(), list[Any]()
    try:
        records.extend(map(json.loads, lines.text.strings()))
    except (ValueError, RecursionError) as error:
        raise lines.error(
            len(records), f"this is not JSON: {getattr(error, 'msg', error)}"
        ) from None
    return Part(records, lambda index: f"{lines.file}:{lines.lines[index]}")


def _dumped(value: Any, indent: int | None = None) -> bytes:
    # Half a surrogate pair goes back to the escape that it came as.
    return json.dumps(value, ensure_ascii=False, indent=indent).encode(errors="backslashreplace")


class Document(Records):
    """An array of records; an object of them by id; one record; or pandas's object of columns."""

    def __init__(self, text: str, name: str) -> None:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            cause = f"this is not JSON: {getattr(error, 'msg', error)}"
            raise at_line(name, getattr(error, "lineno", 1), cause) from None
        self.indent, self.ids, self.form = 2 if "\n" in text.strip() else None, list[str](), "array"
        members = list(value.values()) if isinstance(value, dict) else []
        if members and all(isinstance(member, dict) for member in members):
            self.ids = list(members[0])
            is_columnar = all(map(str.isdecimal, self.ids)) and all(
                list(m) == self.ids for m in members
            )
            self.form, self.ids = ("columns", self.ids) if is_columnar else ("keyed", list(value))
            by_row = ({key: value[key][id_] for key in value} for id_ in self.ids)
            value = list(by_row) if is_columnar else [{"id": id_} | value[id_] for id_ in self.ids]
            self.has_ids = all("id" in member for member in members)
        elif not isinstance(value, list):
            self.form, value = "record", [value]
        super().__init__(value, name)

    def edited(self, roles: Roles, edits: Edits) -> Iterator[bytes]:
        records = [edits.applied(record, roles) for record in self.records]
        kept = {
            id_: r for id_, r in zip(self.ids or range(len(records)), records, strict=True) if r
        }
        value: Any = records[0] if self.form == "record" else list(kept.values())
        if self.form == "columns":
            value = {key: {id_: record[key] for id_, record in kept.items()} for key in value[0]}
        elif self.form == "keyed":
            value = {
                i: {k: v for k, v in r.items() if k != "id" or self.has_ids}
                for i, r in kept.items()
            }
        yield _dumped(value, self.indent) + b"\n"


def _tables(chunks: Iterator[Chunk]) -> Iterator[Table]:
    for rest in by_file(chunks):
        first = next(chunk for chunk in rest if not chunk.is_blank())
        line, *more = islice(re.finditer(rb"[^ \t\r\n].*", first.data.data), 2)
        is_record = line[0].startswith(b"{") and line[0].rstrip().endswith(b"}")
        if is_record and (more or not uncompressed_name(first.file).endswith(".json")):
            yield JsonLines(first, rest)
        else:
            texts = (chunk.text(0, len(chunk.data)) for chunk in chain([first], rest))
            yield Document("".join(texts), first.file)


def _is_one_long_line(path: FilePath) -> bool:
    """As `json.dump` writes. Other files' lines have a limit."""
    if not (uncompressed_name(path).endswith(".json") and Path(path).is_file()):
        return False
    with opened(path) as file:
        return len(start := file.read(_PEEK_BYTES)) == _PEEK_BYTES and b"\n" not in start


def _documents(paths: Sequence[FilePath]) -> Iterator[Table]:
    return (Document(read_text(path, any_lines=True), display_name(path)) for path in paths)


LINES = table_format(_tables, r'\{\s*(".*)?|\[\s*(\{.*)?')
DOCUMENT = table_format(_documents, claims=_is_one_long_line)
