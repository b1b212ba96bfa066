"""Parquet, a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import chain, islice
from typing import Any

from rerank.errors import RerankError
from rerank.formats.outputs import FilePath, note_input
from rerank.formats.tables.arrow import ArrowValues
from rerank.formats.tables.editing import Edits
from rerank.formats.tables.memory import edited_arrow, numbered
from rerank.formats.tables.reading import Table
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.rows import Part

_BATCH_ROWS = 32_768


class Parquet(Table):
    def __init__(self, path: FilePath) -> None:
        note_input(path)
        self.name = str(path)

    def sample(self, count: int | None) -> list[Any]:
        batches = (ArrowValues(table).objects() for table in self._tables(count or _BATCH_ROWS))
        return list(islice(chain.from_iterable(batches), count))

    def parts(self, roles: Roles) -> Iterator[Callable[[], Part]]:
        first = 0
        for table in self._tables(self._batch_records(roles), roles.reads):
            yield partial(Part, ArrowValues(table), partial(numbered, self.name, first))
            first += len(table)

    def edited(self, roles: Roles, edits: Edits) -> Iterator[bytes]:
        from pyarrow.parquet import ParquetWriter

        sink, writer = _Pieces(), None
        for table in self._tables(self._batch_records(roles)):
            table = edited_arrow(table, roles, edits)
            writer = writer or ParquetWriter(sink, table.schema)
            writer.write_table(table.cast(writer.schema))
            yield sink.drained()
        assert writer
        writer.close()
        yield sink.drained()

    def _batch_records(self, roles: Roles) -> int:
        return _BATCH_ROWS if roles.shape.kind == "flat" else _BATCH_ROWS // 32

    def _tables(self, size: int, is_wanted: Callable[[str], bool] = bool) -> Iterator[Any]:
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        try:
            with ParquetFile(self.name, pre_buffer=False, buffer_size=1 << 20) as file:
                names = list(filter(is_wanted, file.schema_arrow.names))
                yield from (
                    pa.Table.from_batches([b]) for b in file.iter_batches(size, columns=names)
                )
        except (pa.ArrowException, OSError) as error:
            raise RerankError(f"{self.name}: cannot read this as Parquet: {error}") from None


class _Pieces(BytesIO):
    """A file whose bytes are taken away as it is written."""

    def drained(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


def tables(paths: Sequence[FilePath]) -> Iterator[Table]:
    return map(Parquet, paths)
