"""Giving a table's records back, with more fields for each candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from rerank.data import Selection, Sparse
from rerank.errors import RerankError
from rerank.formats.tables.roles import Key, Roles, value_at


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
        return roles.shape == "flat" and not (
            self.sparse or (self.are_features and roles.is_declared)
        )

    def applied(self, record: dict[str, Any], roles: Roles) -> dict[str, Any] | None:
        """A copy of the next record; None if it is dropped."""
        held = value_at(record, roles.container)
        if roles.shape == "flat":
            return next(iter(self._rows([record], roles).values()), None)
        if roles.shape == "nested":
            return (
                _with(record, roles.container, [*self._rows(held, roles).values()])
                if held
                else record
            )
        if roles.shape == "keyed" and roles.of_row["text"]:
            names, rows = (
                list(named := roles.candidates(record)),
                self._rows([*named.values()], roles),
            )
            new = {names[index]: row for index, row in rows.items()}
            return _with(
                record,
                roles.container,
                {k: new.get(k, v) for k, v in held.items() if k in new or k not in named},
            )
        if self.sparse:
            raise RerankError("bare texts have no place for sparse features")
        if roles.shape == "keyed":  # Bare texts, beside which each field goes by name too
            fields, kept = self.take(len(names := list(roles.candidates(record))))
            dropped = set(compress(names, ~kept))
            record = _with(
                record, roles.container, {k: v for k, v in held.items() if k not in dropped}
            )
            return record | {
                n: dict(compress(zip(names, v.tolist(), strict=True), kept))
                for n, v in fields.items()
            }
        fields, kept = self.take(len(held or ()))
        for key in () if kept.all() else roles.parallel:
            record = _with(record, key, list(compress(value_at(record, key) or (), kept)))
        return record | {name: values[kept].tolist() for name, values in fields.items()}

    def _rows(self, rows: list[Any], roles: Roles) -> dict[int, dict[str, Any]]:
        """Those that stay, by index."""
        first, (fields, kept), result = self.done, self.take(len(rows)), {}
        for index in np.flatnonzero(kept).tolist():
            row, added = (
                rows[index],
                {name: values[index].item() for name, values in fields.items()},
            )
            row = row | (
                {"features": row["features"] | added}
                if self.are_features and roles.is_declared
                else added
            )
            if self.sparse:
                entries = slice(*self.sparse.offsets[first + index :][:2])
                names = map(self.sparse.names.__getitem__, self.sparse.columns[entries].tolist())
                row["sparse"] = dict(row.get("sparse") or ()) | dict(
                    zip(names, self.sparse.values[entries].tolist(), strict=True)
                )
            result[index] = row
        return result


def _with(record: dict[str, Any], key: Key, value: Any) -> dict[str, Any]:
    return record | {key[0]: _with(record[key[0]], key[1:], value)} if key else value
