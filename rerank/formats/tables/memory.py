"""Tables in memory: a list of dictionaries, an Arrow table, a DataFrame or a dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rerank.formats.tables.editing import Edits
from rerank.formats.tables.reading import Part, Table
from rerank.formats.tables.roles import SAMPLE_RECORDS, Roles


def table_of(given: Any) -> Table | None:
    if hasattr(given, "iloc"):
        return Frame(given)
    if hasattr(given, "with_format"):  # A Hugging Face dataset, which may be a view of its table
        return Arrow(
            given.with_format("arrow")[:],
            lambda table: type(given)(table.replace_schema_metadata()),
        )
    if hasattr(given, "__arrow_c_stream__"):
        import pyarrow as pa

        return Arrow(
            pa.table(given),
            pa.table if type(given).__module__.startswith("pyarrow") else type(given),
        )
    is_records = isinstance(given, Sequence) and len(given) > 0 and isinstance(given[0], Mapping)
    return Records(list(map(_plain, given)), "the records") if is_records else None


def _plain(value: Any) -> Any:
    """As JSON would hold it."""
    if isinstance(value, str | float | int | None):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


class Records(Table):
    threads = 1

    def __init__(self, records: list[Any], name: str) -> None:
        self.records, self.name = records, name

    def sample(self) -> list[Any]:
        return self.records[:SAMPLE_RECORDS]

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        yield partial(Part, self.records, partial(numbered, self.name, 0))

    def edited(self, roles: Roles, edits: Edits) -> Iterator[Any]:
        yield list(filter(None, (edits.applied(record, roles) for record in self.records)))


def numbered(name: str, first: int, index: int) -> str:
    return f"{name}, record {first + index + 1}"


class Arrow(Table):
    name, threads = "the table", 1

    def __init__(self, table: Any, restore: Callable[[Any], Any]) -> None:
        self.table, self.restore = table, restore

    def sample(self) -> list[Any]:
        return self.table.slice(0, SAMPLE_RECORDS).to_pylist()

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        yield partial(Part, self.table, partial(numbered, self.name, 0))

    def edited(self, roles: Roles, edits: Edits) -> Iterator[Any]:
        yield self.restore(edited_arrow(self.table, roles, edits))


def edited_arrow(table: Any, roles: Roles, edits: Edits) -> Any:
    import pyarrow as pa

    if edits.are_columns(roles):
        fields, kept = edits.take(len(table))
        table = table.drop_columns([name for name in fields if name in table.column_names])
        for name, values in fields.items():
            table = table.append_column(name, pa.array(values))
        return table.filter(pa.array(kept))
    records = list(filter(None, (edits.applied(record, roles) for record in table.to_pylist())))

    def extended(old: Any, new: Any) -> Any:
        """What was there keeps its type."""
        if pa.types.is_struct(old) and pa.types.is_struct(new):
            types = {field.name: field.type for field in old}
            added = {
                f.name: extended(types[f.name], f.type) if f.name in types else f.type for f in new
            }
            return pa.struct(types | added)
        if hasattr(old, "value_field") and pa.types.is_list(new) and not pa.types.is_map(old):
            return pa.list_(extended(old.value_type, new.value_type))
        return old

    touched = {*roles.container[:1], *edits.fields, "features", "sparse"}
    changed = [
        {k: v for k, v in r.items() if k in touched or roles.shape == "keyed"} for r in records
    ]
    schema = pa.schema(extended(pa.struct(table.schema), pa.infer_type(changed)))
    return pa.Table.from_pylist(records, schema)


class Frame(Table):
    """A pandas DataFrame. Its other columns need not be fit for Arrow."""

    name, threads = "the DataFrame", 1

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def sample(self) -> list[Any]:
        return _records(self.frame.head(SAMPLE_RECORDS))

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        import pyarrow as pa

        needed = self.frame[[name for name in self.frame if roles.reads(name)]]
        try:
            records = pa.Table.from_pandas(needed, preserve_index=False)
        except (pa.ArrowException, UnicodeError):
            records = _records(needed)
        yield partial(Part, records, partial(numbered, self.name, 0))

    def edited(self, roles: Roles, edits: Edits) -> Iterator[Any]:
        if edits.are_columns(roles):
            fields, kept = edits.take(len(self.frame))
            yield self.frame.assign(**fields)[kept]
            return
        before = _records(self.frame)
        after = [edits.applied(record, roles) for record in before]
        pairs = [(old, new) for old, new in zip(before, after, strict=True) if new]
        changed = dict.fromkeys(
            k for old, new in pairs for k in (*old, *new) if new.get(k) is not old.get(k)
        )
        frame = self.frame[np.array(list(map(bool, after)))]
        yield frame.assign(**{key: [new.get(key) for _, new in pairs] for key in changed})


def _records(frame: Any) -> list[dict[str, Any]]:
    return list(map(_plain, frame.astype(object).where(frame.notna(), None).to_dict("records")))
