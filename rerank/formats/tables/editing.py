"""Giving a table's records back, with more fields for each candidate."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from rerank.data import Selection, Sparse
from rerank.errors import RerankError
from rerank.formats.tables.names import ONLY, Key
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.shapes import several
from rerank.formats.tables.values import value_at


@dataclass
class Edits:
    """For every candidate of a table, in its order. A table takes them a run at a time."""

    fields: Mapping[str, np.ndarray]
    kept: np.ndarray  # Whether the candidate stays
    are_features: bool = False
    sparse: Sparse | None = None
    done: int = 0

    @classmethod
    def joined(cls, parts: Sequence["Edits"]) -> "Edits":
        first, kept = parts[0], np.concatenate([part.kept for part in parts])
        fields = {
            name: np.concatenate([part.fields[name] for part in parts]) for name in first.fields
        }
        entries = [part.sparse for part in parts if part.sparse]
        selection = Selection([len(part.kept) for part in parts], np.arange(len(kept)))
        sparse = Sparse.gather(entries, selection) if entries else None
        return cls(fields, kept, first.are_features, sparse)

    def take_rows(self, rows: np.ndarray) -> "Edits":
        fields = {name: values[rows] for name, values in self.fields.items()}
        return Edits(
            fields, self.kept[rows], self.are_features, self.sparse and self.sparse.take(rows)
        )

    def take(self, count: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rows, self.done = slice(self.done, self.done + count), self.done + count
        if self.done > len(self.kept):
            raise RerankError("the table changed while it was being read")
        return {name: values[rows] for name, values in self.fields.items()}, self.kept[rows]

    def are_columns(self, roles: Roles) -> bool:
        """Whether they only add to the end of each record, and drop whole records."""
        return roles.shape.kind == "flat" and not (
            self.sparse or (self.are_features and roles.is_declared)
        )

    def touched(self, roles: Roles) -> set[str] | None:
        """The keys of a record that `applied` looks at; None if that may be any."""
        if roles.record_keys() is None:
            return None
        return {key[0] for key in roles.parallel if key} | {*self.fields, "features", "sparse"}

    def applied_to_all(self, records: list[Any], roles: Roles) -> list[dict[str, Any] | None]:
        if roles.shape.kind == "flat":
            return list(map(self._rows(records, roles).get, range(len(records))))
        return [self.applied(record, roles) for record in records]

    def applied(self, record: dict[str, Any], roles: Roles) -> dict[str, Any] | None:
        """A copy of the next record; None if it is dropped."""
        shape = roles.shape
        if shape.kind == "flat":
            return next(iter(self._rows([record], roles).values()), None)
        held = value_at(record, shape.container)
        if not held or roles.is_copy(record):
            return record
        if self.sparse and (shape.kind == "wide" or not roles.of_row["text"]):
            raise RerankError("bare texts have no place for sparse features")
        if shape.kind in ("keyed", "wide"):
            return self._by_name(record, held, roles)
        first = self.done
        if shape.kind == "nested":
            record = _with(record, shape.container, [*self._rows(held, roles).values()])
            arrays, added = roles.parallel[1:], {}
        else:
            fields, kept = self.take(len(held))
            arrays, added = roles.parallel, {n: v[kept].tolist() for n, v in fields.items()}
        kept = self.kept[first : self.done]
        for key in () if kept.all() else arrays:
            if isinstance(values := value_at(record, key), list) and len(values) == len(kept):
                record = _with(record, key, list(compress(values, kept)))
        return record | added

    def _by_name(self, record: dict[str, Any], held: Any, roles: Roles) -> dict[str, Any]:
        pairs, first, added = roles.shape.candidates(record), self.done, {}
        names = [name for name, _ in pairs]

        def by_name(values: Iterable[Any]) -> dict[str, Any]:
            """From a value for each candidate that stays. A list stays a list."""
            lists = defaultdict(list)
            for name, value in zip(
                compress(names, self.kept[first : self.done]), values, strict=True
            ):
                lists[name].append(value)
            return {n: own if several(held[n]) is held[n] else own[0] for n, own in lists.items()}

        if roles.shape.kind == "keyed" and roles.of_row["text"]:
            new = by_name(self._rows([row for _, row in pairs], roles).values())
        else:  # Bare texts, beside which each field goes by name too
            fields, kept = self.take(len(names))
            is_wide = roles.shape.kind == "wide"
            new = by_name(row["text"] if is_wide else row for _, row in compress(pairs, kept))
            added = {field: by_name(values[kept].tolist()) for field, values in fields.items()}
        held = {k: new.get(k, v) for k, v in held.items() if k in new or k not in names}
        return _with(record, roles.shape.container, held) | added

    def _rows(self, rows: list[Any], roles: Roles) -> dict[int, dict[str, Any]]:
        """Those that stay, by index."""
        first, (fields, kept), result = self.done, self.take(len(rows)), {}
        columns = {name: values.tolist() for name, values in fields.items()}
        for index in np.flatnonzero(kept).tolist():
            row, added = rows[index] or {}, {name: own[index] for name, own in columns.items()}
            if self.are_features and roles.is_declared:
                added = {"features": row["features"] | added}
            row = row | added
            if self.sparse:
                entries = slice(*self.sparse.offsets[first + index :][:2])
                names = map(self.sparse.names.__getitem__, self.sparse.columns[entries].tolist())
                row["sparse"] = dict(row.get("sparse") or ()) | dict(
                    zip(names, self.sparse.values[entries].tolist(), strict=True)
                )
            result[index] = row
        return result


def as_cells(objects: np.ndarray) -> list[str | None]:
    """For a column of text, in which a list stands as JSON."""
    return [json.dumps(x, ensure_ascii=False) if type(x) is list else x for x in objects.tolist()]


def _with(holder: Any, key: Key, value: Any) -> Any:
    if not key:
        return value
    name: Any = key[0]
    if isinstance(holder, list):
        name = 0 if name == ONLY else int(name)
    copy = holder.copy()
    copy[name] = _with(holder[name], key[1:], value)
    return copy
