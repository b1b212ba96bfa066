"""TREC runs (`query Q0 document rank score tag`) and qrels (`query 0 document grade`)."""

from dataclasses import dataclass

import numpy as np

from rerank.formats.columns import Column
from rerank.formats.files import FilePath, chunks, display_name
from rerank.texts import paste


@dataclass(frozen=True)
class Entries:
    queries: Column
    documents: Column
    values: np.ndarray


def read_run(path: FilePath) -> Entries:
    return _read(path, 6, 4)


def read_qrels(path: FilePath) -> Entries:
    return _read(path, 4, 3)


def _read(path: FilePath, count: int, value_field: int) -> Entries:
    rest = lines = Column.of(chunks(path), display_name(path)).filled()
    fields = []
    for _ in range(count):
        field, rest = rest.partition()
        fields.append(field)
    lines.require(~fields[-1].is_empty() & rest.is_empty(), f"expected {count} fields")
    Column(paste(fields[0].text, " ", fields[2].text), lines.lines, lines.file).require_distinct()
    return Entries(fields[0], fields[2], fields[value_field].numbers())
