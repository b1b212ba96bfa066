"""From tables to `Lists`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from rerank.data import Inputs, Lists, Texts, group_ids
from rerank.errors import Misread, RerankError, option
from rerank.formats.base import Piece
from rerank.formats.check import Names, Register, repeat_length
from rerank.formats.expected import Expected
from rerank.formats.tables.casting import roles_of
from rerank.formats.tables.editing import Edits
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.rows import Part, Rows, rows_of
from rerank.formats.tables.survey import Sample
from rerank.runtime.threads import threaded_map


class Table(ABC):
    name: str
    threads: int | None = None

    @abstractmethod
    def sample(self, count: int | None) -> list[Any]:
        """The first records, or all of them."""

    @abstractmethod
    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        """Runs of records, which may be parsed in any thread."""

    @abstractmethod
    def edited(self, roles: Roles, edits: Edits) -> Iterator[Any]:
        """The table with `edits`: a file's bytes piece by piece, or one object of its own kind."""


def read_tables(
    tables: Iterable[Table], columns: Sequence[str], count: int | None, expected: Expected
) -> Iterator[Piece]:
    """Several tables follow on from each other. The first `count` records set the roles."""
    tables = iter(tables)
    sample, opened = sample_of(tables, count)
    roles = roles_of(sample, columns, opened[0].name, expected)
    numbering = _Numbering(roles, sample.is_whole)

    def parts() -> Iterator[tuple[int, Callable[[], Part]]]:
        for number, table in enumerate(chain(opened, tables)):
            roles.reading.files.append(table.name)
            yield from ((number, part) for part in table.parts(roles))

    def parsed(part: tuple[int, Callable[[], Part]]) -> tuple[int, Rows]:
        return part[0], rows_of(part[1](), roles)

    # A piece waits for the next, so that the last knows of any inputs without candidates after it.
    waiting = None
    for file, rows in threaded_map(parsed, parts(), opened[0].threads):
        if (lists := numbering.lists(rows, file)).rows:
            if waiting is not None:
                yield partial(replace, waiting)
            waiting = lists
    if waiting is None:
        raise RerankError(f"{opened[0].name} has no candidates")
    numbering.confirm()
    yield partial(replace, waiting, inputs=lists.inputs)


def sample_of(tables: Iterator[Table], count: int | None) -> tuple[Sample, list[Table]]:
    """Also the tables that it took."""
    opened, records, sizes = [], list[Any](), []
    for table in tables:
        opened.append(table)
        records += table.sample(None if count is None else count - len(records))
        sizes.append(len(records))
        if len(records) == count:
            break
    return Sample(records, sizes[0], len(records) != count), opened


class _Numbering:
    """The inputs and systems so far. Their lists grow, and all the pieces share them."""

    def __init__(self, roles: Roles, is_settled: bool) -> None:
        self.roles, self.records, self.are_numbers = roles, 0, True
        self.keys, self.systems, self.register = Names(roles.keys), Names(), Register(roles.reading)
        # What a sample of the first records cannot show is kept until the end.
        is_flat, grouping = roles.shape.kind == "flat", roles.grouping
        is_watched = grouping.is_source if is_flat else len(set(grouping.ids)) == len(grouping.ids)
        self.is_watched = is_watched and not is_settled and "id" in roles.reading.guessed
        self.is_settled = is_settled
        self.seen: list[np.ndarray] = []

    def lists(self, rows: Rows, file: int) -> Lists:
        roles, is_keyed = self.roles, isinstance(rows.ids, Texts)
        if isinstance(rows.ids, Texts):
            ids = self.keys.numbered(rows.ids)
        elif rows.ids is None:
            ids = (self.records + np.arange(len(rows.sizes))) // roles.grouping.stride
        else:
            ids = rows.ids
        self.records += len(ids)
        self.are_numbers = self.are_numbers and (rows.are_numbers or not len(ids))
        if self.is_watched and file == 0:
            self.seen.append(ids)
        for role, claims in rows.claims.items():
            self.register.confirm(role, ids, claims, rows.where, self.keys.names)
        extras = rows.extras
        if rows.systems is not None:
            extras["system"] = self.systems.numbered(rows.systems)
        file_rows = roles.reading.file_rows
        file_rows += [0] * (file + 1 - len(file_rows))
        file_rows[file] += len(rows.text)
        count = len(self.keys.names) if is_keyed else self.records // roles.grouping.stride
        inputs = Inputs(
            source=self.register.source if "source" in rows.claims else None,
            keys=self.keys.names if is_keyed else None,
            size=None if roles.shape.kind == "flat" else count,
            targets=self.register.targets,
            systems=self.systems.names,
            has_numeric_keys=is_keyed and self.are_numbers,
            has_text=roles.of_row.get("document") != roles.of_row["text"],
            has_spare_features=not roles.is_declared,
            reading=roles.reading,
        )
        layout = dict.fromkeys(roles.features, 1)
        ids, offsets = group_ids(ids.repeat(rows.sizes))
        return Lists(
            ids,
            offsets,
            rows.text,
            layout,
            rows.dense,
            rows.sparse,
            inputs=inputs,
            extras=extras,
            names=rows.names,
            word_confidences=rows.word_confidences,
        )

    def confirm(self) -> None:
        reading, source = self.roles.reading, self.register.source
        may_join = not self.is_settled and "id" not in reading.roles and len(reading.files) > 1
        if may_join and len(set(source)) < 3 / 4 * len(source):
            advice = f"{option('columns', 'id=KEY')} joins them"
            raise Misread(f"{reading.name}: the files repeat their sources; {advice}")
        if not self.seen:
            return
        ids = np.concatenate(self.seen)
        key = self.roles.reading.roles["id"][0]
        if self.roles.shape.kind == "flat":
            runs, offsets = group_ids(ids)
            is_doubtful = (
                repeat_length(list(zip(runs.tolist(), np.diff(offsets).tolist(), strict=True)))
                is not None
            )
        else:
            is_doubtful = len(np.unique(ids)) < len(ids)
        if is_doubtful:
            advice = f"if it is the same input, say so with {option('columns', f'id={key}')}"
            raise Misread(f"{self.roles.reading.name}: a {key} comes back later on; {advice}")
