"""What a format provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from rerank.data import Lists
from rerank.formats.columns import Column
from rerank.formats.files import Chunk
from rerank.formats.outputs import FilePath
from rerank.settings import ReadSettings

Piece = Callable[[], Lists]  # Parses some rows, in any thread
SAMPLE_RECORDS = 200  # The first of a table, which propose its roles


@dataclass(frozen=True)
class Format:
    # From a file's chunks, and whether to keep its lines as they are, to pieces in the file's
    # order. A table's also takes the number of records to find its roles by, or None for all,
    # and what is `Expected` of it.
    read: Callable[..., Iterator[Piece]]
    sign: str = ""  # A file is unmistakable if the whole of its first line matches this.
    pools: bool = False  # Whether rows of several files join by id, and repeated ones drop
    options: tuple[str, ...] = ()  # The settings that only this format uses
    joins: bool = False  # Whether `read` takes all the files together, one after another
    suffixes: tuple[str, ...] = ()  # Names that leave no doubt
    claims: Callable[[FilePath], bool] | None = None  # If set, `read` takes paths, not chunks.
    takes_folders: bool = False  # Or else it gets the files in them
    tables: Callable[[Any], Iterator[Any]] | None = None  # From the same, for a table's records

    @classmethod
    def of_lines(
        cls, read: Callable[[Column, ReadSettings], Lists], sign: str = "", *options: str
    ) -> "Format":
        """For a reader of all the lines at once."""

        def pieces(chunks: Iterator[Chunk], settings: ReadSettings, _: bool) -> Iterator[Piece]:
            yield partial(read, Column.of(chunks), settings)

        return cls(pieces, sign, options=options)
