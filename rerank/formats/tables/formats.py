"""How tables' files are told apart. Their readers load only once a file is one."""

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rerank.formats.base import Format, Piece
from rerank.formats.expected import Expected
from rerank.formats.files import opened, uncompressed_name
from rerank.formats.outputs import FilePath
from rerank.settings import ReadSettings

_PEEK_BYTES = 1 << 20


def _format(opener: str, sign: str = "", **fields: Any) -> Format:
    def tables(files: Any) -> Iterator[Any]:
        return resolve_name(f"rerank.formats.tables.{opener}")(files)

    def read(
        files: Any, settings: ReadSettings, _: bool, count: int | None, expected: Expected
    ) -> Iterator[Piece]:
        from rerank.formats.tables.reading import read_tables

        return read_tables(tables(files), settings.columns, count, expected)

    return Format(read, sign, options=("columns",), joins=True, tables=tables, **fields)


def _is_one_long_line(path: FilePath) -> bool:
    """As `json.dump` writes. Other files' lines have a limit."""
    if not (uncompressed_name(path).lower().endswith(".json") and Path(path).is_file()):
        return False
    with opened(path) as file:
        return len(start := file.read(_PEEK_BYTES)) == _PEEK_BYTES and b"\n" not in start


LINES = _format("json:tables", r'\{\s*(".*)?|\[\s*(\{.*|\[\s*(["{].*)?|".*"\s*\])?')
DOCUMENT = _format("json:documents", claims=_is_one_long_line)
CSV = _format(
    "csv:tables",
    r'(?=.*[,;\t])([\w" ]*[,;\t])*"?text"?([,;\t][\w" .:\[\]-]*)*',
    suffixes=(".csv", ".tsv"),
)
PARQUET = _format("parquet:tables", claims=lambda path: str(path).endswith((".parquet", ".pq")))
