"""The one way in which a CSV file splits into records and cells, to be read or written back."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rerank.data import MAX_MAGNITUDE, NEWLINE, Texts
from rerank.formats.files import LONE_RETURN, Chunk, count_byte
from rerank.formats.scanning import POINT, RETURN, SPACE, TAB, is_blank, scan_number
from rerank.formats.tables.list_cells import as_list
from rerank.formats.tables.values import ABSENT, Cell, Fault, Values
from rerank.runtime.hashing import byte_at, number_keys
from rerank.runtime.kernels import kernel

QUOTE, _COMMA = b'",'
_AFTER_QUOTE, _RETURN_INSIDE = 1, 2
_CAUSES = {
    _AFTER_QUOTE: "this is not CSV: more text follows a cell's closing quote",
    _RETURN_INSIDE: LONE_RETURN,
}


class Dialect(NamedTuple):
    separator: int
    quotes: bool  # Whether a cell that starts with a quote is quoted
    is_spaced: bool  # Whether spaces after a separator are no part of the cell
    has_commas: bool = False  # As the decimal sign


@dataclass(frozen=True)
class Split:
    """Cell i runs from `bounds[i] + 1` to `bounds[i + 1]`. Records that are blank are left out."""

    chunk: Chunk
    dialect: Dialect
    bounds: np.ndarray
    firsts: np.ndarray  # [records]: each one's first cell
    counts: np.ndarray  # [records]: its cells

    @classmethod
    def of(cls, chunk: Chunk, dialect: Dialect) -> tuple["Split", Chunk]:
        """Also what is left: a last record whose quote is still open."""
        data, lines = chunk.data, count_byte(chunk.data, NEWLINE)
        bounds = np.empty(lines + count_byte(data, dialect.separator) + 1, np.int32)
        firsts, counts = np.empty((2, lines), np.int64)
        records, end, fault = _split(data, *dialect[:3], bounds, firsts, counts)
        if fault:
            raise chunk.error(end, _CAUSES[fault])
        line = chunk.first_line + lines - count_byte(data[end:], NEWLINE)
        split = cls(
            replace(chunk, data=data[:end]), dialect, bounds, firsts[:records], counts[:records]
        )
        return split, Chunk(data[end:], chunk.file, line, 0)

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, records: Any) -> "Split":
        return replace(self, firsts=self.firsts[records], counts=self.counts[records])

    @cached_property
    def spaced(self) -> np.ndarray:
        comma = POINT if self.dialect.has_commas else _COMMA
        return _spaced(self.chunk.data, self.dialect.separator, comma)

    def start(self, record: int) -> int:
        return int(self.bounds[self.firsts[record]]) + 1

    def where(self, record: int) -> str:
        line = self.chunk.first_line + count_byte(self.chunk.data[: self.start(record)], NEWLINE)
        return f"{self.chunk.file}:{line}"

    def texts(self, cells: np.ndarray) -> Texts:
        return Texts(*_unquoted(self.chunk.data, self.bounds, cells, *self.dialect[1:3]))

    def cells(self, record: int) -> list[str]:
        return self.texts(self.firsts[record] + np.arange(self.counts[record])).strings()

    def as_written(self, without: int = 0) -> Texts:
        """Each record, but for its last few cells."""
        starts = self.bounds[self.firsts].astype(np.int64) + 1
        stops = self.bounds[self.firsts + self.counts - without].astype(np.int64)
        return Texts.from_spans(
            self.chunk.data, starts, stops - (self.chunk.data[stops - 1] == RETURN)
        )


class CsvRecords(Values):
    def __init__(self, split: Split, names: list[str], lists: Collection[str] = ()) -> None:
        self.split, self.names, self.lists = split, names, lists

    def __len__(self) -> int:
        return len(self.split)

    def objects(self) -> list[Any]:
        columns = [self.field(name).objects() for name in self.names]
        return [dict(zip(self.names, row, strict=True)) for row in zip(*columns, strict=True)]

    def field(self, name: str) -> Values:
        if name not in self.names:
            return Values([ABSENT] * len(self))
        cells = _Cells(self.split, self.split.firsts + self.names.index(name))
        return Values(list(map(as_list, cells.texts().strings()))) if name in self.lists else cells


class _Cells(Values):
    kind = "cells"

    def __init__(self, split: Split, cells: np.ndarray) -> None:
        self.split, self.cells = split, cells

    def __len__(self) -> int:
        return len(self.cells)

    def objects(self) -> list[Any]:
        return list(map(Cell, self.texts().strings()))

    def take(self, indices: np.ndarray) -> Values:
        return _Cells(self.split, self.cells[indices])

    def texts(self) -> Texts:
        return self._texts

    @cached_property
    def _texts(self) -> Texts:
        return self.split.texts(self.cells)

    def are_texts(self) -> bool:
        return bool((np.diff(self.texts().offsets) > 1).all())

    def or_null(self) -> Values:
        return self

    def numbers(self) -> np.ndarray:
        numbers = _numbers(self.split.spaced, self.split.bounds, self.cells)
        if (others := np.flatnonzero(np.isnan(numbers))).size:  # Few spellings, such as True
            texts = self.split.texts(self.cells[others])
            kinds, firsts = number_keys(texts.hashes())
            try:
                numbers[others] = Values(list(map(Cell, texts.take(firsts).strings()))).numbers()[
                    kinds
                ]
            except Fault as fault:
                raise Fault(others[firsts[fault.index]], fault.cause) from None
        return numbers


@kernel
def _split(
    data: np.ndarray,
    separator: int,
    quotes: bool,
    is_spaced: bool,
    bounds: np.ndarray,
    firsts: np.ndarray,
    counts: np.ndarray,
) -> tuple[int, int, int]:
    """Fill the last three. Returns how many whole records there are, their end, and any fault."""
    bounds[0], cells, records, position = -1, 0, 0, 0
    while position < len(data):
        start, first, byte = position, cells, separator
        while byte == separator:
            while is_spaced and byte_at(data, position) == SPACE:
                position += 1
            is_quoted = quotes and byte_at(data, position) == QUOTE
            while is_quoted and byte_at(data, position) == QUOTE:  # A doubled quote opens again.
                position += 1
                while position < len(data) and byte_at(data, position) != QUOTE:
                    position += 1
                if position == len(data):
                    return records, start, 0
                position += 1
            closed = position
            byte = byte_at(data, position)
            while byte != separator and byte != NEWLINE and byte != RETURN:
                position += 1
                byte = byte_at(data, position)
            if is_quoted and position > closed:
                return records, start, _AFTER_QUOTE
            while byte == RETURN:
                position += 1
                byte = byte_at(data, position)
                if byte != RETURN and byte != NEWLINE:
                    return records, start, _RETURN_INSIDE
            cells += 1
            bounds[cells] = position
            position += 1
        for place in range(start, position - 1):
            byte = byte_at(data, place)
            if (
                byte != separator
                and byte != QUOTE
                and byte != SPACE
                and byte != TAB
                and byte != RETURN
            ):
                firsts[records], counts[records] = first, cells - first
                records += 1
                break
    return records, position, 0


@kernel
def _unquoted(
    data: np.ndarray, bounds: np.ndarray, cells: np.ndarray, quotes: bool, is_spaced: bool
) -> tuple[np.ndarray, np.ndarray]:
    room = 0
    for cell in cells:
        room += bounds[cell + 1] - bounds[cell]
    offsets, text, size = np.zeros(len(cells) + 1, np.int64), np.empty(room, np.uint8), 0
    for index in range(len(cells)):
        start, stop = bounds[cells[index]] + 1, int(bounds[cells[index] + 1])
        while stop > start and byte_at(data, stop - 1) == RETURN:
            stop -= 1
        while is_spaced and start < stop and byte_at(data, start) == SPACE:
            start += 1
        is_quoted = quotes and start < stop and byte_at(data, start) == QUOTE
        source, target, inner_quotes = data[start + is_quoted : stop - is_quoted], text[size:], 0
        for place in range(len(source)):
            target[place] = source[place]
            inner_quotes += source[place] == QUOTE
        if is_quoted and inner_quotes:
            place = 0
            while place < len(source):
                text[size] = source[place]
                size += 1
                place += 2 if source[place] == QUOTE else 1
        else:
            size += len(source)
        text[size] = NEWLINE
        size += 1
        offsets[index + 1] = size
    return offsets, text[:size]


@kernel
def _spaced(data: np.ndarray, separator: int, comma: int) -> np.ndarray:
    """With blanks where a number may end, and `comma` for each comma."""
    spaced = np.empty_like(data)
    for place in range(len(data)):
        byte = data[place]
        is_mark = (byte == separator) | (byte == QUOTE)
        spaced[place] = SPACE if is_mark else comma if byte == _COMMA else byte
    return spaced


@kernel
def _numbers(spaced: np.ndarray, bounds: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """NaN for a cell that holds anything but one plain number."""
    numbers = np.empty(len(cells))
    for index in range(len(cells)):
        start, stop = bounds[cells[index]] + 1, bounds[cells[index] + 1]
        while start < stop and byte_at(spaced, start) == SPACE:
            start += 1
        value, end = scan_number(spaced, start)
        is_number = start < end and abs(value) <= MAX_MAGNITUDE
        while end < stop and is_blank(byte_at(spaced, end)):
            end += 1
        numbers[index] = value if is_number and end == stop else np.nan
    return numbers
