"""Passages and queries by their ids: as BEIR or MS MARCO ship them, in any table, or in memory."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from rerank.data import Lists, Texts
from rerank.errors import RerankError, option, quoted
from rerank.formats.columns import Column
from rerank.formats.files import Chunk, chunks, display_name, uncompressed_name
from rerank.formats.trec import as_ids
from rerank.settings import InMemory

_HEADER = re.compile(rb'(?i)(.*\t)?"?(text|query|question|contents?|passage|body)"?\s*(\t.*)?')
_URL = re.compile(r"https?://\S*\t")


def passage_of(title: Any, text: Any) -> Any:
    """As BEIR gives it to a model."""
    has_title = title and isinstance(title, str) and isinstance(text, str)
    return f"{title} {text}".strip() if has_title else text


def with_passages(lists: Lists, corpus: Any) -> Lists:
    if lists.has_text and lists.names is not None:
        raise RerankError(f"{option('corpus')} is for documents without text, and these have it")
    names, inputs = lists.documents(), replace(lists.inputs, has_text=True)
    text = Texts.of(_texts_for(names, corpus, "corpus", "document"))
    return replace(lists, text=text, names=names, inputs=inputs)


def with_queries(lists: Lists, queries: Any) -> Lists:
    source = np.full(lists.inputs.size or lists.ids.max() + 1, "", object)
    source[lists.ids] = _texts_for(lists.keys(), queries, "queries", "query")
    return replace(lists, inputs=replace(lists.inputs, source=source.tolist()))


def resident(given: Any, what: str) -> InMemory:
    """All of it, for one request after another."""
    return InMemory(_name_of(given), _by_id(given, what, None))


def _texts_for(ids: Texts, given: Any, what: str, item: str) -> list[str]:
    known, name, texts = _by_id(given, what, ids), _name_of(given), []
    for id_ in ids.strings():
        found = known.get(id_)
        if found is None and id_.isdecimal():
            found = known.get(int(id_))
        if isinstance(found, Mapping):
            found = passage_of(found.get("title"), found.get("text"))
        if not isinstance(found, str):
            raise RerankError(f"{name} has no text for the {item} {quoted(id_)}")
        texts.append(found)
    return texts


def _name_of(given: Any) -> str:
    return given.name if isinstance(given, InMemory) else display_name(given)


def _by_id(given: Any, what: str, wanted: Texts | None) -> Mapping[Any, Any]:
    """A file is read a piece at a time, and only what is `wanted` is kept."""
    source = given.values if isinstance(given, InMemory) else given
    if isinstance(source, Mapping):
        return source
    hashes, known = None if wanted is None else np.unique(wanted.hashes()), dict[str, str]()
    for ids, texts_at in _pieces(source, what):
        places = np.arange(len(ids))
        if hashes is not None:
            own = ids.hashes()
            places = places[hashes.take(hashes.searchsorted(own), mode="clip") == own]
        for id_, text in zip(ids.take(places).strings(), texts_at(places), strict=True):
            if known.setdefault(id_, text) != text:
                raise RerankError(f"{_name_of(given)} has two texts for {quoted(id_)}")
    return known


def _pieces(source: Any, what: str) -> Iterator[tuple[Texts, Any]]:
    """Some ids, and a function from places among them to their texts."""
    from rerank.formats.tables.corpus import pieces_of

    is_file = isinstance(source, str | os.PathLike)
    if not is_file or uncompressed_name(source).lower().endswith((".parquet", ".pq", ".json")):
        return pieces_of(source, what)
    rest = (chunk for chunk in chunks(source) if not chunk.is_blank())
    if (first := next(rest, None)) is None:
        raise RerankError(f"{display_name(source)}: the file has no rows")
    line = first.data.tobytes().lstrip().partition(b"\n")[0]
    if b"\t" in line and not (line.startswith(b"{") or _HEADER.fullmatch(line)):
        return map(_piece_of_lines, chain([first], rest))
    return pieces_of(chain([first], rest), what, "jsonl" if line.startswith(b"{") else "csv")


def _piece_of_lines(chunk: Chunk) -> tuple[Texts, Any]:
    """MS MARCO's `id text`, or for its documents `id url title body`, with tabs between."""
    ids, texts = Column.of([chunk]).filled().partition(b"\t")
    bare = ids.take(np.flatnonzero(texts.is_empty()))  # An empty text leaves just its id.
    bare.require(bare.partition(b" ")[1].is_empty(), "expected an id, a tab and a text")

    def texts_at(places: np.ndarray) -> list[str]:
        lines = texts.text.take(places).strings()
        rests = (line[found.end() :] if (found := _URL.match(line)) else line for line in lines)
        return [line.replace("\t", " ").strip() for line in rests]

    return as_ids(ids).text, texts_at
