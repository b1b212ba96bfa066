"""CSV and TSV, as spreadsheets and pandas save them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from rerank.data import NEWLINE, Texts, numerals, paste
from rerank.errors import RerankError
from rerank.formats.base import SAMPLE_RECORDS
from rerank.formats.files import MAX_LINE_BYTES, Chunk, by_file
from rerank.formats.tables.cells import CsvRecords, Dialect, Split
from rerank.formats.tables.editing import Edits, as_cells
from rerank.formats.tables.list_cells import holds_lists
from rerank.formats.tables.reading import Table
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.rows import Part
from rerank.formats.tables.values import Cell, looks_numeric

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|average|mean):?")
_HEADER_BYTES = 1 << 20
# A spreadsheet would run a cell that starts so, unless it is a number or an apostrophe comes first.
_FORMULA = re.compile(r"\A(?=\s*[=+@-])(?![+-]?[\d.,/]+\Z)")


class Csv(Table):
    def __init__(self, chunks: Iterator[Chunk]) -> None:
        first = next(chunk for chunk in chunks if not chunk.is_blank())
        self.name, self.dialect = first.file, _dialect(first)
        self.rest = self._splits(chain([first], chunks))
        if (split := next(self.rest, None)) is None:
            raise RerankError(f"{self.name} has no rows")
        split.chunk.require_utf8()
        self.names, self.header = split.cells(0), split[:1].as_written()[0]
        if repeated := [name for name in self.names if name and self.names.count(name) > 1]:
            raise RerankError(f"{split.where(0)}: two columns are called {repeated[0]!r}")
        if all(looks_numeric(Cell(name)) for name in self.names) and self.names[0] != "0":
            cause = "the first line holds numbers; add a header that names the columns"
            raise RerankError(f"{split.where(0)}: {cause}, such as qid,docno,score")
        end = split.bounds[split.firsts[0] + len(self.names)]
        self.ending = "\r\n" if split.chunk.data[end - 1] == ord("\r") else "\n"
        if self.dialect.separator == ord(";"):
            cells = chain(*map(split.cells, range(min(len(split), SAMPLE_RECORDS))))
            self.dialect = self.dialect._replace(
                has_commas=any(map(_DECIMAL_COMMA.fullmatch, cells))
            )
        self.opened = [replace(split[1:], dialect=self.dialect)]
        head = CsvRecords(self._checked(self.opened[0])[:SAMPLE_RECORDS], self.names)
        self.lists = {n for n in self.names if holds_lists(n, head.field(n).texts().strings())}

    def sample(self, count: int | None) -> list[Any]:
        records: list[Any] = []
        for split in self.opened:
            split.chunk.require_utf8()
            wanted = None if count is None else count - len(records)
            records += CsvRecords(self._checked(split)[:wanted], self.names, self.lists).objects()
            if len(records) == count:
                break
            self.opened += islice(self.rest, 1)
        for record in records if self.dialect.has_commas else ():
            for name, cell in record.items():
                if isinstance(cell, Cell) and _DECIMAL_COMMA.fullmatch(cell):
                    record[name] = Cell(cell.replace(",", "."))
        return records

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        def part(split: Split) -> Part:
            split.chunk.require_utf8()
            checked = self._checked(split)
            if len(checked) < len(split):
                roles.reading.notes.append(f"the totals at {split.where(-1)} are left out")
            return Part(CsvRecords(checked, self.names, self.lists), checked.where)

        return (partial(part, split) for split in self._all())

    def edited(self, roles: Roles, edits: Edits) -> Iterator[bytes]:
        if not edits.are_columns(roles):
            raise RerankError(
                f"{self.name}: a CSV file takes only one value in each new column of a row"
            )
        names, separator = list(edits.fields), chr(self.dialect.separator)
        # The columns of an earlier run go.
        earlier = len(names) if self.names[-len(names) :] == names else 0
        if not earlier and (clashes := set(names) & set(self.names)):
            raise RerankError(f"{self.name} already has a column {min(clashes)}")
        header = (
            self.header if earlier else separator.join([self.header, *map(self._quoted, names)])
        )
        yield (header + self.ending).encode()
        for split in self._all():
            records = self._checked(split).as_written(earlier)
            fields, kept = edits.take(len(records))
            added: Any = chain(*((separator, self._spelt(values)) for values in fields.values()))
            lines = paste(records, *added, self.ending[:-1])
            yield lines.take(np.flatnonzero(kept)).data.tobytes()

    def _all(self) -> Iterator[Split]:
        opened, self.opened = self.opened, []
        return chain(opened, self.rest)

    def _spelt(self, values: np.ndarray) -> Texts:
        if values.dtype == object:
            return Texts.of(self._quoted(_FORMULA.sub("'", x or "")) for x in as_cells(values))
        text = numerals(values)
        text.data[text.data == ord(".")] = ord("," if self.dialect.has_commas else ".")
        return text

    def _quoted(self, text: str) -> str:
        separator = chr(self.dialect.separator)
        if not self.dialect.quotes:
            return re.sub(r"[\t\r\n]", " ", text)
        is_plain = not any(mark in text for mark in (separator, '"', "\r", "\n"))
        return text if is_plain else '"' + text.replace('"', '""') + '"'

    def _splits(self, chunks: Iterator[Chunk]) -> Iterator[Split]:
        rest = None
        for chunk in chunks:
            if rest and len(rest.data):
                chunk = replace(rest, data=np.append(rest.data, chunk.data))
            split, rest = Split.of(chunk, self.dialect)
            if len(split):
                yield split
            if len(rest.data) > MAX_LINE_BYTES:
                break
        if rest and len(rest.data):
            raise rest.error(0, "a quote here is never closed; a field with one must be quoted")

    def _checked(self, split: Split) -> Split:
        """Its records, if each has the header's cells; without a last row of totals."""
        if len(split) and _are_totals(split.cells(-1)):
            split = split[:-1]
        if (odd := np.flatnonzero(split.counts != len(self.names))).size:
            cause = f"expected {len(self.names)} cells as in the header, not {split.counts[odd[0]]}"
            raise RerankError(f"{split.where(odd[0])}: {cause}")
        if (record := _swallowing(split)) is not None:
            cause = "a quote here takes in lines that have the right number of tabs"
            raise RerankError(f"{split.where(record)}: {cause}; quote all such cells, or none")
        return split


def _dialect(chunk: Chunk) -> Dialect:
    header = chunk.data[:_HEADER_BYTES].tobytes().lstrip(b"\r\n").partition(b"\n")[0]
    separator = bytes([max(b"\t;,", key=header.count)])
    is_spaced = header.count(separator + b" ") == header.count(separator) > 0
    dialect = Dialect(ord(separator), True, is_spaced)
    if separator != b"\t":
        return dialect
    # Those who quote a cell double the quotes within it. A TSV file may do neither.
    try:
        split, rest = Split.of(chunk, dialect)
    except RerankError:
        return dialect._replace(quotes=False)
    plain, _ = (
        Split.of(chunk, dialect._replace(quotes=False))
        if b"\r" not in header[:-1]
        else (split, rest)
    )
    is_unclosed = len(rest.data) > 0 and np.ptp(plain.counts) == 0
    is_swallowing = _swallowing(split) is not None or (
        len(split) and np.ptp(split.counts) > 0 == np.ptp(plain.counts)
    )
    return dialect._replace(quotes=not (is_unclosed or is_swallowing))


def _swallowing(split: Split) -> int | None:
    """A TSV record of several lines, each of which would be a record by itself."""
    data = split.chunk.data
    if split.dialect.separator != ord("\t") or not (split.dialect.quotes and len(split)):
        return None
    ends = np.flatnonzero(data == NEWLINE)
    if len(ends) == len(split):
        return None
    starts, stops = split.bounds[split.firsts] + 1, split.bounds[split.firsts + split.counts]
    lines, tabs = (
        np.diff(marks.searchsorted([starts, stops]), axis=0)[0]
        for marks in (ends, np.flatnonzero(data == ord("\t")))
    )
    found = np.flatnonzero(
        (lines > 0) & (split.counts > 1) & (tabs == (lines + 1) * (split.counts - 1))
    )
    return int(found[0]) if found.size else None


def _are_totals(cells: list[str]) -> bool:
    """As a spreadsheet has them: a word, some blanks, and numbers."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if not (filled and _TOTAL.fullmatch(filled[0]) and len(filled) < len(cells)):
        return False
    return all(looks_numeric(Cell(cell)) for cell in filled[1:])


def tables(chunks: Iterator[Chunk]) -> Iterator[Table]:
    return map(Csv, by_file(chunks))
