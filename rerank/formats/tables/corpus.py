"""A corpus or queries in a table."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rerank.data import Texts
from rerank.errors import RerankError, listed
from rerank.formats.base import SAMPLE_RECORDS
from rerank.formats.corpus import passage_of
from rerank.formats.reading import opened_as
from rerank.formats.tables.grouping import Grouping
from rerank.formats.tables.memory import table_of
from rerank.formats.tables.names import Key, plain
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.rows import Part
from rerank.formats.tables.shapes import Shape
from rerank.formats.tables.values import Fault
from rerank.runtime.registry import lookup
from rerank.runtime.threads import threaded_map
from rerank.settings import ReadSettings

_KEYS = {
    "corpus": {
        "id": "_id docno doc_id docid document_id passage_id corpus_id pid id",
        "text": "text contents content passage body",
        "title": "title",
    },
    "queries": {
        "id": "_id qid query_id q_id question_id topic_id id",
        "text": "text query question title",
    },
}

Piece = tuple[Texts, Callable[[np.ndarray], list[str]]]


def pieces_of(given: Any, what: str, format: str | None = None) -> Iterator[Piece]:
    """`given` is a table in memory or a path; or with a `format`, a file's chunks."""
    if format:
        table = next(lookup("format", format).tables(given))
    elif isinstance(given, str | os.PathLike):
        found, content = opened_as([given], ReadSettings())
        table = next(found.tables(content)) if found.tables else None
    else:
        table = table_of(given)
    records = table.sample(SAMPLE_RECORDS) if table else []
    if not (table and records and all(isinstance(record, dict) for record in records)):
        raise RerankError(f"{what} must be a file, a table, or {{id: text}}")
    names = {plain(str(name)): name for record in records for name in record}
    keys: dict[str, Key] = {
        role: (names[name],)
        for role, usual in _KEYS[what].items()
        for name in [name for name in usual.split() if name in names][:1]
    }
    if not keys.keys() >= {"id", "text"}:
        usual = "keys such as _id and text, or lines of an id, a tab and a text"
        raise RerankError(f"{what} needs {usual}; {table.name} has {listed(names.values())}")
    roles = Roles(Shape("flat"), Grouping(()), of_record=keys)
    return threaded_map(partial(_piece, keys), table.parts(roles), table.threads)


def _piece(keys: dict[str, Key], parse: Callable[[], Part]) -> Piece:
    records, where = parse()
    columns = {}
    for role, key in keys.items():
        try:
            values = records.at(key)
            columns[role] = (values.or_null() if role == "title" else values).texts()
        except Fault as fault:
            raise RerankError(f"{where(fault.index)}: {key[0]}: {fault.cause}") from None

    def texts_at(places: np.ndarray) -> list[str]:
        texts = columns["text"].take(places).strings()
        if "title" not in columns:
            return texts
        return list(map(passage_of, columns["title"].take(places).strings(), texts))

    return columns["id"], texts_at
