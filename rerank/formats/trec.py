"""TREC runs (`query Q0 document rank score tag`) and qrels (`query 0 document grade`)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rerank.data import Inputs, Lists, Texts, group_ids, offsets_of, paste, positions
from rerank.errors import RerankError
from rerank.formats.base import Format
from rerank.formats.columns import Column, find
from rerank.formats.files import Chunk, by_file
from rerank.formats.numbers import NUMBER
from rerank.formats.outputs import FilePath
from rerank.formats.systems import system_names
from rerank.runtime.hashing import number_keys

RANK = ":rank"
_RRF_K = 60  # Cormack, Clarke and Büttcher 2009


@dataclass(frozen=True)
class Entries:
    queries: Column
    documents: Column
    values: np.ndarray


def read_run(lines: Column) -> Entries:
    return _read(lines, 6, 4)


class Qrels(Entries):
    @classmethod
    def read(cls, path: FilePath) -> "Qrels":
        return cls(**vars(_read(Column.read(path), 4, 3)))

    def grades_of(self, queries: Texts, documents: Texts) -> np.ndarray:
        """0 for a document that is not judged."""
        judged = paste(self.queries.text, " ", self.documents.text)
        return np.append(self.values, 0)[find(paste(queries, " ", documents), judged)]

    def of_lists(self, lists: Lists) -> tuple[np.ndarray, np.ndarray]:
        """All the grades of each list's query, and their offsets."""
        owners = find(self.queries.text, lists.keys())
        if owners.max(initial=-1) < 0:
            raise RerankError(f"{self.queries.file} has no query of these lists")
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        return self.values[order], offsets_of(np.bincount(owners[order], minlength=len(lists)))

    def unlisted(self, lists: Lists) -> int:
        """How many judged queries have no list."""
        return int((find(Texts.of(self.queries.numbered()[1]), lists.keys()) < 0).sum())


def _read(lines: Column, count: int, value_field: int) -> Entries:
    rest = lines = lines.filled()
    fields = []
    for _ in range(count):
        field, rest = rest.partition()
        fields.append(field)
    lines.require(~fields[-1].is_empty() & rest.is_empty(), f"expected {count} fields")
    Column(paste(fields[0].text, " ", fields[2].text), lines.lines, lines.file).require_distinct()
    return Entries(fields[0], fields[2], fields[value_field].numbers())


def read_runs(files: Iterator[Chunk]) -> Lists:
    """A list for each query, of all the documents that any run found, in the first run's order.

    Several runs each give `NAME`, the score from 0 to 1 within the query, and `NAME:rank`, which is
    1 / (60 + rank) scaled to 1 at the top. A document that a run lacks has 0 in both.
    """
    runs = [read_run(Column.of(chunks)) for chunks in by_file(files)]
    sizes = [len(run.values) for run in runs]
    queries, documents = (
        Texts.from_lines(b"".join(getattr(run, part).text.data.tobytes() for run in runs))
        for part in ("queries", "documents")
    )
    ids, keys = Column(queries, np.arange(len(queries)), "").numbered()
    rows, firsts = number_keys(paste(queries, " ", documents).hashes())
    names, columns, places = (
        system_names([run.queries.file for run in runs]),
        {},
        np.full(len(firsts), np.inf),
    )
    for number, (run, start) in enumerate(zip(runs, offsets_of(sizes), strict=False)):
        part = slice(start, start + len(run.values))
        ranks, scores = _standing(run, ids[part])
        columns[names[number]], columns[names[number] + RANK] = np.zeros((2, len(firsts)))
        columns[names[number]][rows[part]] = scores
        columns[names[number] + RANK][rows[part]] = (_RRF_K + 1) / (_RRF_K + ranks)
        places[rows[part]] = np.minimum(places[rows[part]], ranks + number * len(queries))
    if len(runs) == 1:
        columns, names = {"score": runs[0].values}, []
    lists = Lists.from_rows(
        ids[firsts], documents.take(firsts), columns, rank=places.astype(np.int64)
    )
    return replace(lists, inputs=Inputs(keys=keys, systems=names, has_text=False))


def _standing(run: Entries, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's rank from 1, as trec_eval finds it; and its score, from 0 to 1 in its query."""
    by_name = np.unique(np.array(run.documents.text.strings()), return_inverse=True)[1]
    order = np.lexsort((-by_name, -run.values.clip(-1e38, 1e38).astype(np.float32), ids))
    offsets, ordered = group_ids(ids[order])[1], run.values[order]
    low, high = (
        e.reduceat(ordered, offsets[:-1]).repeat(np.diff(offsets)) for e in (np.minimum, np.maximum)
    )
    scores, back = (
        np.divide(ordered - low, high - low, np.ones(len(order)), where=high > low),
        np.argsort(order),
    )
    return positions(offsets)[back] + 1, scores[back]


RUNS = Format(
    lambda files, *_: iter([partial(read_runs, files)]),
    rf"\S+\s+(Q?0|q0)\s+\S+\s+\d+\s+{NUMBER}\s+\S+",
    joins=True,
)
