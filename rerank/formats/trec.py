"""TREC runs (`query Q0 document rank score tag`) and qrels (`query 0 document grade`)."""

from dataclasses import dataclass

import numpy as np

from rerank.data import Lists, Texts, offsets_of, paste
from rerank.errors import RerankError
from rerank.formats.columns import Column, find
from rerank.formats.outputs import FilePath


@dataclass(frozen=True)
class Entries:
    queries: Column
    documents: Column
    values: np.ndarray


def read_run(path: FilePath) -> Entries:
    return _read(path, 6, 4)


class Qrels(Entries):
    @classmethod
    def read(cls, path: FilePath) -> "Qrels":
        return cls(**vars(_read(path, 4, 3)))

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


def _read(path: FilePath, count: int, value_field: int) -> Entries:
    rest = lines = Column.read(path).filled()
    fields = []
    for _ in range(count):
        field, rest = rest.partition()
        fields.append(field)
    lines.require(~fields[-1].is_empty() & rest.is_empty(), f"expected {count} fields")
    Column(paste(fields[0].text, " ", fields[2].text), lines.lines, lines.file).require_distinct()
    return Entries(fields[0], fields[2], fields[value_field].numbers())
