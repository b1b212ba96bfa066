"""Retrievers' results in memory.

One query's hits are `{document: score}`, or a list from the best down: of documents, of
`(document, score)` with perhaps a passage, or of records. A run has hits for each query's id, or is
a table, or a ranx `Run`. Several retrievers come by name in a dictionary, or in order in a list.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from rerank.data import MAX_MAGNITUDE, Lists, Texts
from rerank.errors import NoCandidates, RerankError, listed, quoted
from rerank.formats.corpus import passage_of
from rerank.formats.expected import Expected
from rerank.formats.fusion import Hits, Repeat, distinct_rows, lists_of, run_name, with_runs
from rerank.formats.tables.names import is_within, plain
from rerank.formats.tables.values import as_text

# The keys of a hit's record, each from the surest down
_NAMES = ("docno", "doc_id", "docid", "document_id", "passage_id", "corpus_id", "pid")
_DOCUMENT = *_NAMES, "id", "_id", "doc", "document"
_QUERY = "qid", "query_id", "q_id", "question_id", "topic_id", "topic"
_SCORE = "score", "_score", "relevance_score", "similarity"
_COST = "distance", "_distance", "rank"  # The lower the better
_PASSAGE = "text", "contents", "content", "passage", "body", "page_content"
_KEYS = (*_DOCUMENT, *_QUERY, *_SCORE, *_COST, *_PASSAGE, "title", "query")


def retrieved_lists(given: Any, expected: Expected, is_search: bool) -> Lists | None:
    """None if these are no retrievers' results. `is_search` says that documents are judged."""
    members = _retrievers(given, expected, is_search)
    if members is None:
        return None
    runs, found = with_runs(list(members), expected.runs), _Found()
    for number, (name, results) in enumerate(members.items()):
        try:
            found.add_run(number, results)
        except RerankError as error:
            raise RerankError(f"{name}: {error}") from None
    needs_text = expected.needs_text or expected.needs_source
    return found.lists(runs if expected.fuses or len(runs) > 1 else [], runs, needs_text)


def _retrievers(given: Any, expected: Expected, is_search: bool) -> dict[str, Any] | None:
    """By name. Unless fusion is asked for, only what can be nothing else."""
    if _is_ranx(given) or (not expected.fuses and _is_run(given, is_search)):
        name = getattr(given, "name", None) if expected.fuses else None
        return {name or "the run": given}
    if expected.fuses and _is_empty(given):
        return {}
    if expected.fuses and (by_query := _by_query(given, expected.runs)):
        runs = dict.fromkeys(chain.from_iterable(by_query.values()))
        given = {run: {q: own.get(run, ()) for q, own in by_query.items()} for run in runs}
    if expected.fuses and _is_by_document(given):
        given = {name: given[name].astype(float) for name in given.columns}
    if isinstance(given, Mapping):
        names, members = list(given), list(given.values())
        if not set(expected.runs).issuperset(names) and _are_fields(names):
            return None
    elif isinstance(given, list | tuple):
        names, members = [], list(given)
    else:
        return None
    if expected.fuses:
        are_retrievers = all(_holds_results(own, bool(names)) for own in members)
    else:
        filled = [own for own in members if not _is_empty(own)]
        are_retrievers = bool(filled) and all(
            _is_ranx(own) or _is_frame(own) or _is_run(own, is_search) for own in filled
        )
    if not are_retrievers:
        return None
    names = list(map(run_name, names or _names_of(members, expected.runs)))
    if len(set(names)) < len(names):
        raise RerankError(f"each run needs a name of its own: {listed(names)}")
    return dict(zip(names, members, strict=True))


def _by_query(given: Any, runs: Sequence[str]) -> Mapping[Any, Mapping] | None:
    """If the queries come first, each with its retrievers' results. A model's `runs` show that."""
    if isinstance(given, list | tuple):
        may_be, given = bool(runs) or len(given) == 1, dict(enumerate(given))
    else:
        may_be = isinstance(given, Mapping) and bool(runs) and given.keys().isdisjoint(runs)
    are_requests = may_be and all(
        isinstance(own, Mapping)
        and (set(runs).issuperset(own) if runs else not _are_fields(own))
        and all(_holds_results(hits, is_named=True) for hits in own.values())
        for own in given.values()
    )
    return given if are_requests and any(given.values()) else None


def _names_of(members: list[Any], runs: Sequence[str]) -> Sequence[str]:
    if all(_is_ranx(own) and own.name for own in members):
        return [own.name for own in members]
    if runs and len(runs) != len(members):
        cause = f"the model fuses {len(runs)} runs, not {len(members)}"
        raise RerankError(f"{cause}; give them by name, in a dictionary: {listed(runs, 30)}")
    return runs or [f"run{number + 1}" for number in range(len(members))]


def _is_ranx(value: Any) -> bool:
    return type(value).__name__ == "Run" and hasattr(value, "to_dict")


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns")


def _is_by_document(value: Any) -> bool:
    """Whether this is a DataFrame of nothing but scores, whose index names the documents."""
    if not (_is_frame(value) and hasattr(value, "index")) or _are_fields(value.columns):
        return False
    return all(dtype.kind in "fiu" for dtype in value.dtypes)


def _is_empty(value: Any) -> bool:
    return value is None or (hasattr(value, "__len__") and len(value) == 0)


def _are_fields(names: Iterable[Any]) -> bool:
    """Whether these are the keys of a table's record, or its columns."""
    keys = [(name,) for name in names if isinstance(name, str)]
    roles = ("id", 2), ("document", 1), ("candidates", 0)
    return ("documents",) in keys or any(is_within(r, key, n) for key in keys for r, n in roles)


def _is_run(value: Any, is_search: bool) -> bool:
    """Whether each query's id has documents with scores; or, in a search, perhaps without."""
    if not isinstance(value, Mapping):
        return False
    filled = [own for own in value.values() if not _is_empty(own)]
    if all(isinstance(own, Mapping) for own in filled):
        kinds = set(map(type, chain.from_iterable(own.values() for own in filled)))
        return bool(kinds) and all(issubclass(kind, Real) for kind in kinds)
    if _are_fields(value) or not all(isinstance(own, list | tuple) for own in filled):
        return False
    return all(_is_pair(own[0]) or (is_search and isinstance(own[0], str | int)) for own in filled)


def _is_pair(hit: Any) -> bool:
    return isinstance(hit, list | tuple) and len(hit) in (2, 3) and isinstance(hit[1], Real)


def _holds_results(value: Any, is_named: bool) -> bool:
    """As against a table's field, record or list of rows."""
    if value is None or _is_ranx(value):
        return True
    if isinstance(value, str) or not isinstance(value, Iterable):
        return False
    if is_named or _is_empty(value):
        return True
    if isinstance(value, Mapping):
        return not _are_fields(value) and not any(isinstance(x, str) for x in value.values())
    first = value[0] if isinstance(value, list | tuple) else None
    return not isinstance(first, Mapping) or bool(_key_in(first, (*_SCORE, *_COST)))


def _key_in(names: Iterable[Any], usual: Sequence[str]) -> Any:
    known = {plain(name): name for name in names if isinstance(name, str)}
    return next((known[name] for name in usual if name in known), None)


@dataclass
class _Found:
    """All the hits so far, in a batch for each run and query."""

    queries: dict[str | None, int] = field(default_factory=dict)  # None if there is just the one
    batches: list[tuple[int, int, int]] = field(default_factory=list)  # Run, query and size
    documents: list[Any] = field(default_factory=list)
    scores: list[np.ndarray] = field(default_factory=list)
    passages: dict[str, str] = field(default_factory=dict)
    sources: dict[int, str] = field(default_factory=dict)

    def add_run(self, run: int, results: Any) -> None:
        results = results.to_dict() if _is_ranx(results) else results
        if _is_empty(results):
            return
        if isinstance(results, Mapping):
            first = next((own for own in results.values() if own is not None), None)
            if isinstance(first, Iterable) and not isinstance(first, str) and not _is_0d(first):
                for query, hits in results.items():
                    self._add_hits(run, as_text(query), hits)
                return
        self._add_hits(run, None, results)

    def _add_hits(self, run: int, query: str | None, hits: Any) -> None:
        if _is_empty(hits):
            return self._add(run, query, [], [])
        if _is_frame(hits):
            return self._add_columns(run, query, _columns_of(hits))
        if hasattr(hits, "iloc") and (hits.dtype.kind == "f" or hits.index.dtype.kind == "O"):
            hits = hits.dropna()  # A Series of scores, by document or by query and document
            levels = [hits.index.get_level_values(n).tolist() for n in range(hits.index.nlevels)]
            columns = dict(zip(("id", "qid"), reversed(levels), strict=False))
            return self._add_columns(run, query, columns | {"score": hits.tolist()})
        if isinstance(hits, Mapping):
            return self._add(run, query, hits.keys(), hits.values())
        if isinstance(hits, str | bytes | set | frozenset) or not isinstance(hits, Iterable):
            raise RerankError(f"expected documents with scores, or in order; not {_shown(hits)}")
        hits = hits.tolist() if hasattr(hits, "tolist") else list(hits)
        if not hits or isinstance(hits[0], str | Real):
            return self._add(run, query, hits, -np.arange(1.0, len(hits) + 1))
        if not isinstance(hits[0], list | tuple):
            return self._add_columns(run, query, _fields_of(hits))
        if not all(isinstance(x, list | tuple) and len(x) == len(hits[0]) in (2, 3) for x in hits):
            raise RerankError("expected (document, score) or (document, score, passage) throughout")
        return self._add(run, query, *zip(*hits, strict=True))

    def _add_columns(self, run: int, query: str | None, columns: Mapping[Any, list]) -> None:
        def column(*usual: str) -> Any:
            return columns.get(_key_in(columns, usual))

        documents, scores, costs = column(*_DOCUMENT), column(*_SCORE), column(*_COST)
        if documents is None:
            raise RerankError(f"a hit needs a key such as id; it has {listed(columns) or 'none'}")
        if scores is None:
            scores = -_numbers(range(1, len(documents) + 1) if costs is None else costs)
        passages, absent = column(*_PASSAGE), [None] * len(documents)
        if passages:
            passages = list(map(passage_of, column("title") or absent, passages))
        sources, queries = column("query") or absent, column(*_QUERY) if query is None else None
        if queries is None and query is None and len(set(map(as_text, sources))) > 1:
            queries = sources
        by_query: dict[str | None, list[int]] = {}
        for index, own in enumerate(map(as_text, queries) if queries else [query] * len(absent)):
            by_query.setdefault(own, []).append(index)
        for own, indices in by_query.items():
            parts = (x for x in (documents, scores, passages) if x is not None)
            self._add(run, own, *([values[i] for i in indices] for values in parts))
            if isinstance(source := sources[indices[0]], str):
                self.sources.setdefault(self.queries[own], source)

    def _add(
        self,
        run: int,
        query: str | None,
        documents: Collection,
        scores: Any,
        passages: Sequence = (),
    ) -> None:
        if not {str}.issuperset(map(type, documents)):
            documents = list(map(_name_of, documents))
        self.batches.append((run, self.queries.setdefault(query, len(self.queries)), len(scores)))
        self.documents += documents
        self.scores.append(_numbers(scores))
        for document, passage in zip(documents, passages, strict=False):
            if not isinstance(passage, str | None):
                raise RerankError(f"expected a passage, but found {_shown(passage)}")
            if passage is not None:
                self.passages.setdefault(document, passage)

    def lists(self, runs: Sequence[str], names: Sequence[str], needs_text: bool) -> Lists:
        """`runs` is empty for one run whose scores stay as they are."""
        keys = [key for key in self.queries if key is not None]
        if 0 < len(keys) < len(self.queries):
            raise RerankError("some retrievers give their queries' ids, and some do not")
        if not self.documents:
            raise NoCandidates(keys or ["0"])
        numbers, queries, sizes = np.array(self.batches).T
        ids, documents = queries.repeat(sizes), Texts.of(self.documents)
        rows, firsts = distinct_rows(ids, documents)
        hits = Hits(rows, numbers.repeat(sizes), np.concatenate(self.scores))
        count = len(self.queries)
        source = [self.sources.get(id_, "") for id_ in range(count)] if self.sources else None
        known = {"source": source, "keys": keys or None, "size": count}
        try:
            lists = lists_of(ids[firsts], documents.take(firsts), hits, runs, **known)
        except Repeat as repeat:
            first = firsts[repeat.row]
            of_query = f" for the query {quoted(keys[ids[first]])}" if keys else ""
            cause = f"the document {quoted(documents[first])} comes twice{of_query}"
            raise RerankError(f"{names[repeat.run]}: {cause}") from None
        return self._with_passages(lists, needs_text) if self.passages else lists

    def _with_passages(self, lists: Lists, needs_text: bool) -> Lists:
        names = lists.texts
        if needs_text and (lacking := [name for name in names if name not in self.passages]):
            raise RerankError(f"no retriever gives the passage of {listed(lacking, 3)}")
        text = Texts.of([self.passages.get(name, "") for name in names])
        inputs = replace(lists.inputs, has_text=True)
        return replace(lists, text=text, names=lists.text, inputs=inputs)


def _is_0d(value: Any) -> bool:
    """As a score that is still a tensor."""
    return getattr(value, "ndim", None) == 0


def _columns_of(frame: Any) -> dict[Any, list]:
    if hasattr(frame, "to_pydict"):
        return frame.to_pydict()
    return {name: frame[name].to_list() for name in frame.columns}


def _fields_of(hits: list[Any]) -> dict[Any, list]:
    """Of dictionaries, or of objects with attributes."""
    if not isinstance(hits[0], Mapping):
        names = [name for name in _KEYS if hasattr(hits[0], name)]
        return {name: [getattr(hit, name, None) for hit in hits] for name in names}
    if not all(isinstance(hit, Mapping) for hit in hits):
        raise RerankError("expected a record for every hit, as for the first")
    names = list(dict.fromkeys(chain.from_iterable(hits)))
    return {name: [hit.get(name) for hit in hits] for name in names}


def _name_of(document: Any) -> str:
    if isinstance(document, Mapping | list | tuple) or not (name := as_text(document)):
        raise RerankError(f"expected a document's id, but found {_shown(document)}")
    return name


def _numbers(scores: Any) -> np.ndarray:
    with suppress(TypeError, ValueError, OverflowError):
        numbers = np.fromiter(scores, np.float64, len(scores))
        if np.maximum.reduce(np.abs(numbers), initial=0) <= MAX_MAGNITUDE:
            return numbers
    bad = (x for x in scores if not (isinstance(x, Real) and abs(x) <= MAX_MAGNITUDE))  # type: ignore[operator]
    raise RerankError(f"every score must be a finite number, but found {_shown(next(bad))}")


def _shown(value: Any) -> str:
    return quoted(str(value))
