"""CSV and TSV, as spreadsheets and pandas save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from rerank.data import NEWLINE, Texts, numerals, paste
from rerank.errors import RerankError, at_line
from rerank.formats.files import MAX_LINE_BYTES, Chunk, by_file, count_byte
from rerank.formats.tables.editing import Edits
from rerank.formats.tables.reading import Part, Table, table_format
from rerank.formats.tables.roles import SAMPLE_RECORDS, Roles
from rerank.formats.tables.values import Cell

_QUOTE = ord('"')
_SAMPLE_BYTES = 1 << 20
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


class Csv(Table):
    def __init__(self, chunks: Iterator[Chunk]) -> None:
        first = next(chunk for chunk in chunks if not chunk.is_blank())
        while len(first.data) < _SAMPLE_BYTES and (more := next(chunks, None)):
            first = replace(
                first, data=np.append(first.data, more.data), lines=first.lines + more.lines
            )
        start = first.data[:_SAMPLE_BYTES].tobytes().lstrip(b"\r\n")
        self.name, self.separator = (
            first.file,
            chr(max(b"\t;,", key=start.partition(b"\n")[0].count)),
        )
        # Those who quote a field double the quotes within it. A TSV file may do neither.
        field = rb'(?:"(?:[^"]|"")*+(?:"|\Z)|[^"\t\r\n]*+)'
        self.quotes = self.separator != "\t" or bool(
            re.fullmatch(rb"(?:%b(?:\t|\r?\n))*+%b\r?" % (field, field), start)
        )
        header = start.partition(b"\n")[0].decode(errors="ignore")
        self.is_spaced = header.count(self.separator + " ") == header.count(self.separator) > 0
        self.chunks = self._whole_records(chain([first], chunks))
        first = next(self.chunks)
        begin = next(re.finditer(rb"[^\r\n]", first.data.data)).start()
        end = int(self._ends(first.data)[self._ends(first.data) > begin][0])
        self.header = first.data[begin:end].tobytes().rstrip(b"\r\n")
        self.ending = "\r\n" if first.data[end - 2] == ord("\r") else "\n"
        [(_, self.names)] = self._cells(replace(first, data=first.data[:end]))
        if repeated := [name for name in self.names if name and self.names.count(name) > 1]:
            raise at_line(self.name, first.first_line, f"two columns are called {repeated[0]!r}")
        lines = count_byte(first.data[:end], NEWLINE)
        self.first = Chunk(
            first.data[end:], first.file, first.first_line + lines, first.lines - lines
        )
        cells = chain.from_iterable(
            row for _, row in islice(self._cells(self.first), SAMPLE_RECORDS)
        )
        self.has_commas = self.separator == ";" and any(map(_DECIMAL_COMMA.fullmatch, cells))

    def sample(self) -> list[Any]:
        return self._objects(self.first, None, SAMPLE_RECORDS).records

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        keys = [*roles.features.values(), roles.of_row.get("gain")]
        names = {key[0] for key in (*keys, roles.ids_are_lines and roles.of_record["id"]) if key}
        return (partial(self._part, chunk, names) for chunk in chain([self.first], self.chunks))

    def edited(self, roles: Roles, edits: Edits) -> Iterator[bytes]:
        if not edits.are_columns(roles):
            raise RerankError(
                f"{self.name}: a CSV file takes only one value in each new column of a row"
            )
        names, separator = list(edits.fields), self.separator
        # The columns of an earlier run go.
        earlier = len(names) if self.names[-len(names) :] == names else 0
        if not earlier and (clashes := set(names) & set(self.names)):
            raise RerankError(f"{self.name} already has a column {min(clashes)}")
        quoted = (f'"{name}"' if separator in name else name for name in names)
        header = (
            self.header if earlier else separator.join([self.header.decode(), *quoted]).encode()
        )
        yield header + self.ending.encode()
        for chunk in chain([self.first], self.chunks):
            records = self._records(chunk.data, earlier)
            fields, kept = edits.take(len(records))
            added: Any = chain(*((separator, self._spelt(values)) for values in fields.values()))
            lines = paste(records, *added, self.ending[:-1])
            yield lines.take(np.flatnonzero(kept)).data.tobytes()

    def _spelt(self, values: np.ndarray) -> Texts:
        text = numerals(values)
        text.data[text.data == ord(".")] = ord("," if self.has_commas else ".")
        return text

    def _ends(self, data: np.ndarray) -> np.ndarray:
        """Where each record ends: after a newline that is not within quotes."""
        ends = np.flatnonzero(data == NEWLINE) + 1
        return (
            ends[np.flatnonzero(data == _QUOTE).searchsorted(ends) % 2 == 0]
            if self.quotes
            else ends
        )

    def _records(self, data: np.ndarray, without: int) -> Texts:
        """Each as it was written, but for its last few cells. Empty ones drop."""
        bounds = np.append(0, self._ends(data))
        starts, stops = bounds[:-1], bounds[1:] - 1
        stops = stops - (data[stops - 1] == ord("\r"))
        marks = np.flatnonzero(data == ord(self.separator))
        blanks = np.flatnonzero(np.isin(data, list(f' \t"{self.separator}'.encode())))
        filled = stops - starts > blanks.searchsorted(stops) - blanks.searchsorted(starts)
        stops = marks[marks.searchsorted(stops[filled]) - without] if without else stops[filled]
        return Texts.from_spans(data, starts[filled], stops)

    def _whole_records(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        waiting = None
        for chunk in chunks:
            if waiting:
                chunk = replace(waiting, data=np.append(waiting.data, chunk.data))
            waiting = None
            if self.quotes and count_byte(chunk.data, _QUOTE) % 2:
                end = int(self._ends(chunk.data).max(initial=0))
                line = chunk.first_line + count_byte(chunk.data[:end], NEWLINE)
                waiting, chunk = (
                    Chunk(chunk.data[end:], chunk.file, line, 0),
                    replace(chunk, data=chunk.data[:end]),
                )
            if len(chunk.data):
                yield chunk
            if waiting and len(waiting.data) > MAX_LINE_BYTES:
                break
        if waiting:
            raise waiting.error(0, "a quote here is never closed; a field with one must be quoted")

    def _part(self, chunk: Chunk, numeric: set[str]) -> Part:
        """Arrow is quick, but only Python's parser takes every cell, and says which is wrong."""
        import pyarrow as pa
        from pyarrow import csv as arrow

        types = {name: pa.float64() if name in numeric else pa.string() for name in self.names}
        read = arrow.ReadOptions(
            use_threads=False, block_size=len(chunk.data) + 1, column_names=self.names
        )
        parse = arrow.ParseOptions(
            delimiter=self.separator, quote_char=self.quotes and '"', newlines_in_values=True
        )
        convert = arrow.ConvertOptions(
            column_types=types, null_values=[], decimal_point=",."[not self.has_commas]
        )
        if numeric and not self.is_spaced:  # Which also shows that no row is empty
            with suppress(pa.ArrowInvalid):
                table = arrow.read_csv(pa.py_buffer(chunk.data), read, parse, convert)
                return Part(table, lambda index: self._objects(chunk, numeric).where(index))
        return self._objects(chunk, numeric)

    def _objects(self, chunk: Chunk, numeric: set[str] | None, most: int | None = None) -> Part:
        records, lines = [], []
        for line, row in islice(self._cells(chunk), most):
            if len(row) != len(self.names):
                raise at_line(
                    self.name,
                    line,
                    f"expected {len(self.names)} cells as in the header, not {len(row)}",
                )
            pairs = zip(self.names, row, strict=True)
            records.append(
                {n: self._cell(x) if numeric is None or n in numeric else x for n, x in pairs}
            )
            lines.append(line)
        return Part(records, lambda index: f"{self.name}:{lines[index]}")

    def _cell(self, text: str) -> Cell:
        return Cell(
            text.replace(",", ".") if self.has_commas and _DECIMAL_COMMA.fullmatch(text) else text
        )

    def _cells(self, chunk: Chunk) -> Iterator[tuple[int, list[str]]]:
        """Each record that is not empty, with its line."""
        csv.field_size_limit(max(MAX_LINE_BYTES, csv.field_size_limit()))
        text, line = io.StringIO(chunk.text(0, len(chunk.data)), newline="\n"), 0
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        reader = csv.reader(
            text,
            delimiter=self.separator,
            quoting=quoting,
            skipinitialspace=self.is_spaced,
            strict=True,
        )
        try:
            for row in reader:
                if "".join(row).strip(' \t"'):
                    yield chunk.first_line + line, row
                line = reader.line_num
        except csv.Error as error:
            raise at_line(self.name, chunk.first_line + line, f"this is not CSV: {error}") from None


FORMAT = table_format(
    lambda chunks: map(Csv, by_file(chunks)),
    r'(?=.*[,;\t])([\w" ]*[,;\t])*"?text"?([,;\t][\w" .:\[\]-]*)*',
    suffixes=(".csv", ".tsv"),
)
