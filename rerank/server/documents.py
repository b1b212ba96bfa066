"""A query and its documents, in the shape of Cohere's and Jina's rerank APIs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from secrets import token_hex
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import astuple

from rerank.api.ranker import Ranker
from rerank.data import MAX_MAGNITUDE, MISSING, Inputs, Lists, Sparse, Texts, descending, offsets_of
from rerank.errors import RerankError, listed, quoted
from rerank.features.spec import PREFIX
from rerank.server.served import Served

_MOST_SPARSE = 1000


class _Request(Struct, kw_only=True):
    """Clients also send fields that only their own service knows. Those are ignored."""

    query: str
    documents: list[str | dict[str, Any]]
    top_n: Annotated[int, Meta(ge=1)] | None = None
    return_documents: bool | None = None
    rank_fields: Annotated[list[str], Meta(max_length=100)] | None = None


_WHOLE = msgspec.json.Decoder(_Request)


class _Result(Struct, omit_defaults=True, gc=False):
    index: int
    relevance_score: float
    document: Any = None


class _Response(Struct, gc=False):
    id: str
    model: str
    results: list[_Result]
    usage: dict = {}  # Jina's clients need the key. No tokens are counted.


@dataclass(slots=True)
class Query:
    source: str
    texts: Sequence[str]
    columns: list[Sequence[float | None]]  # In the order of the ranker's
    top: int | None
    documents: list[dict[str, Any]]  # As they came, if they are to go back


class Documents:
    def __init__(self, served: Served) -> None:
        self.served, self.names = served, _columns_of(served.ranker)
        # A decoder that knows the model's columns makes no object of any other field.
        keys = {f"column{number}": name for number, name in enumerate(self.names)}
        fields: Any = [("text", str | None, None), *((key, float | None, None) for key in keys)]
        self.document: Any = msgspec.defstruct("Document", fields, rename=keys, gc=False)
        own: Any = [("documents", list[str | self.document])]  # type: ignore[name-defined]
        self.decoder = msgspec.json.Decoder(
            msgspec.defstruct("Request", own, bases=(_Request,), kw_only=True)
        )
        self.layout = dict.fromkeys(self.names, 1)
        self.ids = map(f"{token_hex(8)}-{{}}".format, count())

    def read(self, body: bytes) -> Query:
        request = _decoded(self.decoder, body)
        rows = len(request.documents)
        self.served.require_room(rows, rows * len(request.query))
        texts, *columns = self._fields_of(request.documents)
        whole = []
        if request.return_documents or request.rank_fields:
            given = _decoded(_WHOLE, body).documents
            whole = [{"text": x} if isinstance(x, str) else x for x in given]
        if request.rank_fields:
            texts = [_text_of(document, request.rank_fields) for document in whole]
        if None in texts:
            keys = listed(map(quoted, request.rank_fields or ["text"]))
            raise RerankError(f"document {texts.index(None)} has no {keys}")
        if texts and None in [column[0] for column in columns]:
            self._require_scores(columns)
        returned = whole if request.return_documents else []
        return Query(request.query, texts, columns, request.top_n, returned)

    def _fields_of(self, documents: list[Any]) -> Iterable[Sequence[Any]]:
        """Their texts, and then each of their columns."""
        kinds = set(map(type, documents))
        if self.document not in kinds:
            return documents, *[[None] * len(documents)] * len(self.names)
        if str in kinds:
            documents = [self.document(x) if isinstance(x, str) else x for x in documents]
        return zip(*map(astuple, documents), strict=True)

    def _require_scores(self, columns: list[Sequence[float | None]]) -> None:
        """A retriever may find nothing, but a score that no document has must be misnamed."""
        absent = [n for n, x in zip(self.names, columns, strict=True) if x.count(None) == len(x)]
        runs = self.served.ranker.runs
        if not set(runs) <= set(absent):
            absent = [name for name in absent if name not in runs]
        if absent:
            raise RerankError(
                f"the model needs documents that are objects with the numbers {listed(absent)}"
            )

    def answers(self, queries: Sequence[Query]) -> list[bytes]:
        """All are scored in one call."""
        filled = [query for query in queries if query.texts]
        results = self._results(filled) if filled else iter(())
        return [self._response(query, list(islice(results, len(query.texts)))) for query in queries]

    def _results(self, queries: Sequence[Query]) -> Iterator[_Result]:
        """Each query's in turn, from its best down."""
        lists = self._lists(queries)
        scores = lists.as_given(self.served.ranker.scored(lists).scores)
        order = descending(scores, lists.offsets)
        indices = order - lists.offsets[:-1].repeat(lists.sizes)
        return map(_Result, indices.tolist(), self.served.relevance(scores[order]).tolist())

    def _lists(self, queries: Sequence[Query]) -> Lists:
        ranker = self.served.ranker
        texts, source = [query.texts for query in queries], [query.source for query in queries]
        columns = list(zip(*[query.columns for query in queries], strict=True))
        offsets = offsets_of(list(map(len, texts)))
        shape = len(columns), int(offsets[-1])
        numbers = np.fromiter(chain(*chain(*columns)), np.float64, shape[0] * shape[1])
        if ranker.runs or not (np.abs(numbers) <= MAX_MAGNITUDE).all():  # None has become NaN.
            scores = dict(zip(self.names, columns, strict=True))
            return ranker.read(texts, source=source, scores=scores)
        # With no gap to fill and nothing to scale, reading would only take several times as long.
        return Lists(
            np.arange(len(queries)),
            offsets,
            Texts.of(chain.from_iterable(texts)),
            self.layout,
            np.ascontiguousarray(numbers.reshape(shape).T),
            Sparse.empty(shape[1]),
            inputs=Inputs(source, size=len(queries)),
        )

    def _response(self, query: Query, results: list[_Result]) -> bytes:
        results = results[: query.top]
        if query.documents:
            for result in results:
                result.document = query.documents[result.index]
        return msgspec.json.encode(_Response(next(self.ids), self.served.name, results))


def _columns_of(ranker: Ranker) -> tuple[str, ...]:
    """A weights file makes `bm25_score` sparse by its name alone, and it must not pass for 0.
    No document has all of a decoder's sparse features, so some are enough to refuse it."""
    sparse = ranker.model.weights.sparse if ranker.model else ()
    own = (name for name in sparse if not (name.startswith(PREFIX) or name.endswith(MISSING)))
    return tuple(dict.fromkeys([*ranker.columns, *islice(own, _MOST_SPARSE)]))


def _decoded(decoder: msgspec.json.Decoder, body: bytes) -> Any:
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise RerankError(f"the request is not valid: {error}") from None


def _text_of(document: dict[str, Any], keys: Sequence[str]) -> str | None:
    """A line for each of the keys that it has."""
    values = [str(document[key]) for key in dict.fromkeys(keys) if document.get(key) is not None]
    return "\n".join(values) if values else None
