"""From a table's records to `Lists`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from rerank.data import MAX_ID, MAX_MAGNITUDE, Inputs, Lists, Sparse, Texts
from rerank.errors import RerankError, listed, option
from rerank.formats.base import Format, Piece
from rerank.formats.tables.columns import Fault, as_list, column, flattened, numbers, spelt, texts
from rerank.formats.tables.editing import Edits
from rerank.formats.tables.roles import Key, Roles, roles_of, value_at
from rerank.runtime.hashing import number_keys
from rerank.runtime.threads import threaded_map
from rerank.settings import ReadSettings


class Part(NamedTuple):
    records: Any  # A list of dictionaries, or an Arrow table
    where: Callable[[int], str]  # The place of a record, for a message


class Table(ABC):
    name: str

    @abstractmethod
    def sample(self) -> list[Any]:
        """The first records."""

    @abstractmethod
    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        """Runs of records, which may be parsed in any thread."""

    @abstractmethod
    def edited(self, roles: Roles, edits: Edits) -> Iterator[Any]:
        """The table with `edits`: a file's bytes piece by piece, or one object of its own kind."""


def table_format(tables: Callable[[Any], Iterator[Table]], sign: str = "", **fields: Any) -> Format:
    def read(files: Any, settings: ReadSettings, _: bool) -> Iterator[Piece]:
        return read_tables(tables(files), settings.columns)

    return Format(read, sign, options=("columns",), joins=True, tables=tables, **fields)


def read_tables(tables: Iterable[Table], columns: Sequence[str]) -> Iterator[Piece]:
    """Several tables follow on from each other, and the first sets the roles."""
    first = next(tables := iter(tables))
    roles, known = roles_of(first.sample(), columns, first.name), _Known()
    parts = chain.from_iterable(table.parts(roles) for table in chain([first], tables))
    is_empty = True
    for rows in threaded_map(
        lambda part: _rows(part(), roles), parts, getattr(first, "threads", None)
    ):
        if (lists := known.numbered(rows, roles)).rows:
            is_empty = False
            yield partial(replace, lists)
    if is_empty:
        raise RerankError(f"{first.name} has no candidates")


@dataclass
class _Rows:
    """A part's rows, before their inputs and systems have numbers."""

    part: Part
    sizes: np.ndarray  # [records]
    text: Texts
    dense: np.ndarray
    sparse: Sparse
    gains: np.ndarray | None
    systems: Texts | None
    ids: Texts | np.ndarray | None  # [records]


def _rows(part: Part, roles: Roles) -> _Rows:
    records, systems, sizes = part.records, None, np.ones(len(part.records), np.int64)

    def checked(read: Callable[[], Any], key: Key, of_rows: bool = True) -> Any:
        try:
            return read()
        except Fault as fault:
            record = (
                np.searchsorted(sizes.cumsum(), fault.index, "right") if of_rows else fault.index
            )
            advice = f"; {option('columns', 'features=A,B')} chooses the features"
            is_guess = key in roles.features.values() and not roles.is_declared
            place = ": ".join(filter(None, [part.where(int(record)), ".".join(key)]))
            raise RerankError(f"{place}: {fault.cause}{advice * is_guess}") from None

    def of_rows(key: Key, convert: Callable[[Any], Any]) -> Any:
        values = column(rows, key)
        if roles.shape == "arrays":
            values, counts = checked(partial(flattened, values), key, False)
            if (uneven := np.flatnonzero(counts != sizes)).size:
                cause = f"has {counts[uneven[0]]} values for {sizes[uneven[0]]} candidates"
                raise RerankError(f"{part.where(uneven[0])}: {'.'.join(key)} {cause}")
        return checked(partial(convert, values), key)

    rows = records
    if roles.shape == "keyed":
        named = list(
            map(roles.candidates, records if isinstance(records, list) else records.to_pylist())
        )
        rows, sizes = (
            [row for each in named for row in each.values()],
            np.array(list(map(len, named))),
        )
        names = list(chain.from_iterable(named))
        # hyp_1, hyp_2 and so on are places in a list.
        if len({re.sub(r"\d+$", "", name) for name in set(names)}) > 1:
            systems = Texts.of(names)
    elif roles.shape != "flat":
        items, sizes = checked(
            partial(flattened, column(records, roles.container)), roles.container, False
        )
        rows = items if roles.shape == "nested" else records
    if isinstance(rows, list) and roles.shape != "arrays":
        checked(partial(_require_alike, rows, roles), ())
    text = of_rows(roles.of_row["text"], texts)
    dense = np.empty((len(text), len(roles.features)))
    for number, key in enumerate(roles.features.values()):
        dense[:, number] = of_rows(key, numbers)
    readers = {"sparse": _sparse, "gain": numbers, "system": texts}
    # Sparse features may first show in any row.
    keys = (
        {"sparse": ("sparse",)} if isinstance(rows, list) and roles.shape != "arrays" else {}
    ) | roles.of_row
    found = {role: of_rows(key, readers[role]) for role, key in keys.items() if role != "text"}
    ids = None
    if key := roles.of_record.get("id", ()):
        ids = checked(
            partial(_lines if roles.ids_are_lines else _keys, column(records, key)), key, False
        )
    sparse = found.get("sparse") or Sparse.empty(len(text))
    return _Rows(
        part, sizes, text, dense, sparse, found.get("gain"), found.get("system", systems), ids
    )


def _require_alike(rows: list[Any], roles: Roles) -> None:
    """Arrow's schema sees to this by itself."""
    *path, last = roles.of_row["text"] or ("",)
    for index, row in enumerate(rows):
        if last and last not in (value_at(row, tuple(path)) or ()):
            raise Fault(index, f"expected a record with the key {last!r}")
        if roles.is_declared and len(value_at(row, ("features",)) or ()) > len(roles.features):
            raise Fault(
                index, f"the features differ from the first rows': {listed(roles.features)}"
            )


def _sparse(values: Any) -> Sparse:
    if not any(values := as_list(values)):
        return Sparse.empty(len(values))
    rows = [dict(row) if isinstance(row, dict | list) else {} for row in values]
    rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
    for index, row in enumerate(rows):
        if not all(
            isinstance(v, int | float) and abs(v) <= MAX_MAGNITUDE and k.split() == [k]
            for k, v in row.items()
        ):
            raise Fault(index, "expected finite numbers, under names without spaces")
    return Sparse.of(rows)


def _lines(values: Any) -> np.ndarray:
    ids = numbers(values)
    if (odd := np.flatnonzero(ids != ids.round().clip(0, MAX_ID))).size:
        raise Fault(odd[0], f"the first ids count lines from 0, but this one is {ids[odd[0]]:g}")
    return ids.astype(np.int64)


def _keys(values: Any) -> Texts:
    keys = texts(values if isinstance(values, list) else values.cast("large_string"))
    if (empty := np.flatnonzero(np.diff(keys.offsets) == 1)).size:
        raise Fault(empty[0], "the id is missing")
    return keys


@dataclass
class _Known:
    """The inputs and systems so far. Their lists grow, and all the pieces share them."""

    numbers: dict[str, int] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    source: list[str] = field(default_factory=list)
    targets: list[list[str]] = field(default_factory=list)
    system_numbers: dict[str, int] = field(default_factory=dict)
    systems: list[str] = field(default_factory=list)
    records: int = 0

    def numbered(self, rows: _Rows, roles: Roles) -> Lists:
        before, keys, are_numbers = len(self.keys), None, False
        if rows.ids is None:
            ids, before = self.records + np.arange(len(rows.sizes)), self.records
        elif isinstance(rows.ids, Texts):
            ids, keys = _numbered(rows.ids, self.numbers, self.keys), self.keys
            are_numbers = isinstance(self._values(rows, roles, "id", np.arange(1))[0], int)
        else:
            ids = rows.ids
        self.records += len(ids)
        distinct, firsts = np.unique(ids, return_index=True)
        new = firsts[distinct >= before]
        if "source" in roles.of_record:
            self.source += map(spelt, self._values(rows, roles, "source", new))
        if "reference" in roles.of_record:
            values = self._values(rows, roles, "reference", new)
            self.targets += (list(map(spelt, v if isinstance(v, list) else [v])) for v in values)
        extras: dict[str, Any] = {} if rows.gains is None else {"gain": rows.gains}
        if rows.systems is not None:
            extras["system"] = _numbered(rows.systems, self.system_numbers, self.systems)
        lists = Lists.from_rows(ids.repeat(rows.sizes), rows.text, sparse=rows.sparse, **extras)
        inputs = Inputs(
            source=self.source if "source" in roles.of_record else None,
            keys=keys,
            size=None if roles.shape == "flat" else len(keys or range(self.records)),
            targets=self.targets,
            systems=self.systems,
            has_numeric_keys=are_numbers,
            has_spare_features=not roles.is_declared,
        )
        return replace(
            lists, layout=dict.fromkeys(roles.features, 1), dense=rows.dense, inputs=inputs
        )

    def _values(self, rows: _Rows, roles: Roles, role: str, records: np.ndarray) -> list[Any]:
        return as_list(column(rows.part.records, roles.of_record[role]), records)


def _numbered(names: Texts, numbers: dict[str, int], known: list[str]) -> np.ndarray:
    """Each name's place in `known`, which grows to take the new ones."""
    local, firsts = number_keys(names.hashes())
    distinct = names.take(firsts).strings()
    new = [name for name in distinct if name not in numbers]
    numbers.update(zip(new, count(len(known))))
    known += new
    return np.array(list(map(numbers.get, distinct)), np.int64)[local]
