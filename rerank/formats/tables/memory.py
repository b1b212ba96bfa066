"""Tables in memory: dictionaries, an Arrow table, a DataFrame or a dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from rerank.errors import RerankError
from rerank.formats.limits import MAX_DEPTH, TOO_DEEP
from rerank.formats.tables.arrow import ArrowValues
from rerank.formats.tables.documents import view_of
from rerank.formats.tables.editing import Edits, as_cells
from rerank.formats.tables.reading import Table
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.rows import Part
from rerank.formats.tables.values import Values

_PLAIN = {str, float, int, bool, type(None)}


def table_of(given: Any) -> Table | None:
    if hasattr(given, "to_list") and not hasattr(given, "with_format"):  # A Series
        return table_of(given.to_list())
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
    first = given[0] if isinstance(given, Sequence) and len(given) else given
    if isinstance(first, list) and first:
        first = first[0]
    return Records(_plain(given), "the records") if isinstance(first, Mapping) else None


def _plain(value: Any, depth: int = 0) -> Any:
    """As JSON would hold it."""
    if type(value) in _PLAIN:
        return value
    if depth > MAX_DEPTH:
        raise RerankError(f"the records: {TOO_DEEP}")
    if isinstance(value, dict | Mapping):
        if _PLAIN.issuperset(map(type, value.values())):
            return dict(value)
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if type(value) is list and _are_plain(value):
        return value
    if isinstance(value, str):
        return str(value)
    return [_plain(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value


def _are_plain(items: list[Any]) -> bool:
    """Values, or flat records. Most lists are, and this takes no step of Python's for each."""
    kinds = set(map(type, items))
    if kinds == {dict}:
        kinds = set(map(type, chain.from_iterable(map(dict.values, items))))
    return kinds <= _PLAIN


class Records(Table):
    """Those in one value, such as a list of them."""

    threads = 1

    def __init__(self, value: Any, name: str) -> None:
        self.value, self.view, self.name = value, view_of(value), name

    def sample(self, count: int | None) -> list[Any]:
        return self.view.records[:count]

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        yield partial(Part, Values(self.view.records), partial(numbered, self.name, 0))

    def edited(self, roles: Roles, edits: Edits) -> Iterator[Any]:
        yield self.view.restore(edits.applied_to_all(self.view.records, roles))


def numbered(name: str, first: int, index: int) -> str:
    return f"{name}, record {first + index + 1}"


class Arrow(Table):
    name, threads = "the table", 1

    def __init__(self, table: Any, restore: Callable[[Any], Any]) -> None:
        self.table, self.restore = table, restore

    def sample(self, count: int | None) -> list[Any]:
        return ArrowValues(self.table.slice(0, count)).objects()

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        yield partial(Part, ArrowValues(self.table), partial(numbered, self.name, 0))

    def edited(self, roles: Roles, edits: Edits) -> Iterator[Any]:
        yield self.restore(edited_arrow(self.table, roles, edits))


def edited_arrow(table: Any, roles: Roles, edits: Edits) -> Any:
    """Columns that the edits do not touch stay as Arrow holds them."""
    import pyarrow as pa

    if edits.are_columns(roles):
        fields, kept = edits.take(len(table))
        table = table.drop_columns([name for name in fields if name in table.column_names])
        for name, values in fields.items():
            is_text = values.dtype == object
            column = pa.array(as_cells(values), pa.string()) if is_text else pa.array(values)
            table = table.append_column(name, column)
        return _filtered(table, kept)
    touched = edits.touched(roles)
    own = table.select([n for n in table.column_names if touched is None or n in touched])
    # Python's times stop at microseconds, so they travel as whole numbers.
    before = own.cast(pa.schema(_timeless(pa.struct(own.schema)))).to_pylist()
    after = edits.applied_to_all(before, roles)
    table = _filtered(table, np.array([record is not None for record in after]))
    for name, objects in _changes(before, after).items():
        if name not in table.column_names:
            table = table.append_column(name, pa.array(objects))
            continue
        kind = _extended(table.schema.field(name).type, pa.infer_type(objects))
        column = pa.array(objects, _timeless(kind)).cast(kind)
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def _changes(before: list[Any], after: list[Any]) -> dict[str, list[Any]]:
    """The columns that differ, in the records that stay."""
    pairs = [(old, new) for old, new in zip(before, after, strict=True) if new is not None]
    changed = (k for old, new in pairs for k in chain(old, new) if new.get(k) is not old.get(k))
    return {name: [new.get(name) for _, new in pairs] for name in dict.fromkeys(changed)}


def _filtered(table: Any, kept: np.ndarray) -> Any:
    import pyarrow as pa

    if kept.all():
        return table
    if "_view" not in str(table.schema):
        return table.filter(pa.array(kept))
    # Arrow cannot filter Polars's strings.
    edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).tolist()
    runs = [table[start:stop] for start, stop in list(pairwise(edges))[::2]]
    return pa.concat_tables([table[:0], *runs]).combine_chunks()


def _timeless(kind: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_timeless(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _list_like(kind, _timeless(kind.value_type))
    return pa.int64() if getattr(kind, "unit", "") == "ns" else kind


def _extended(old: Any, new: Any) -> Any:
    """What was there keeps its type."""
    import pyarrow as pa

    if pa.types.is_struct(old) and pa.types.is_struct(new):
        types = {field.name: field.type for field in old}
        added = {
            f.name: _extended(types[f.name], f.type) if f.name in types else f.type for f in new
        }
        return pa.struct(types | added)
    if hasattr(old, "value_field") and pa.types.is_list(new) and not pa.types.is_map(old):
        return _list_like(old, _extended(old.value_type, new.value_type))
    return old


def _list_like(kind: Any, items: Any) -> Any:
    import pyarrow as pa

    return pa.large_list(items) if pa.types.is_large_list(kind) else pa.list_(items)


class Frame(Table):
    """A pandas DataFrame. Its other columns need not be fit for Arrow."""

    name, threads = "the DataFrame", 1

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def sample(self, count: int | None) -> list[Any]:
        return _records(self.frame.iloc[:count])

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        import pyarrow as pa

        needed = self.frame[[name for name in self.frame if roles.reads(name)]]
        try:
            records: Values = ArrowValues(pa.Table.from_pandas(needed, preserve_index=False))
        except (pa.ArrowException, UnicodeError, OverflowError):
            records = Values(_records(needed))
        yield partial(Part, records, partial(numbered, self.name, 0))

    def edited(self, roles: Roles, edits: Edits) -> Iterator[Any]:
        if edits.are_columns(roles):
            fields, kept = edits.take(len(self.frame))
            yield self.frame.assign(**fields)[kept]
            return
        before = _records(self.frame)
        after = edits.applied_to_all(before, roles)
        yield self.frame[np.array(list(map(bool, after)))].assign(**_changes(before, after))


def _records(frame: Any) -> list[dict[str, Any]]:
    return _plain(frame.astype(object).where(frame.notna(), None).to_dict("records"))
