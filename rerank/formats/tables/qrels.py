"""Qrels in a table."""

import os
from typing import Any

import numpy as np

from rerank.errors import RerankError, listed
from rerank.formats.columns import Column
from rerank.formats.reading import opened_as
from rerank.formats.tables.memory import table_of
from rerank.formats.tables.names import is_within, plain
from rerank.formats.tables.values import Fault, Values
from rerank.settings import ReadSettings

_GRADES = "relevance", "rel", "label", "grade", "gain", "score"


def judgements_in(given: Any, format: str | None) -> tuple[Column, Column, np.ndarray]:
    """The queries, documents and grades of a file or a table."""
    if isinstance(given, str | os.PathLike):
        found, content = opened_as([given], ReadSettings(format=format))
        table = next(found.tables(content)) if found.tables else None
    else:
        table = table_of(given)
    records = table.sample(None) if table else []
    if not (table and records and all(isinstance(record, dict) for record in records)):
        raise RerankError("qrels must be a file, a table, or {query: {document: grade}}")
    names = list(map(str, records[0]))
    keys = (
        [name for name in names if is_within("id", (name,), 2) or plain(name) == "query"],
        [name for name in names if is_within("document", (name,), 1)],
        [name for grade in _GRADES for name in names if plain(name) == grade],
    )
    if not all(keys):
        usual = "such as query_id, doc_id and relevance"
        raise RerankError(f"qrels need columns {usual}; {table.name} has {listed(names)}")
    keys[0].sort(key=lambda name: plain(name) in ("id", "query"))
    keys[1].sort(key=lambda name: plain(name) != "docno")
    queries, documents, numbers = (Values(records).field(own[0]) for own in keys)
    try:
        values = numbers.numbers()
        numbers.require(~np.isnan(values), "a grade")
        lines = np.arange(1, len(records) + 1)
        first, second = (Column(own.texts(), lines, table.name) for own in (queries, documents))
    except Fault as fault:
        raise RerankError(f"{table.name}, record {fault.index + 1}: {fault.cause}") from None
    return first, second, values
