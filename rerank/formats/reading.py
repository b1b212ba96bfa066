"""From files in any format to `Lists`."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from rerank.data import Lists, concatenate, pool, require_same_features
from rerank.errors import RerankError, option
from rerank.formats.base import Format, Piece
from rerank.formats.columns import Column
from rerank.formats.files import Chunk, chunks, display_name, uncompressed_name
from rerank.formats.keyed import values_for
from rerank.formats.moses.scan import last_list_start
from rerank.formats.outputs import FilePath, note_input
from rerank.formats.systems import files_in
from rerank.runtime.registry import REGISTRY, lookup
from rerank.runtime.threads import threaded_map
from rerank.settings import REMEMBERED, InMemory, ReadSettings, refuse_unused, split_name

Extend = Callable[[Lists], Lists]  # Adds features to one file's lists, before they are pooled

_SAMPLE_BYTES = 1 << 20
_FIRST_LINE = rb"(?m)^[ \t]*[^#\s].*"


def read_lists(
    paths: Sequence[FilePath],
    settings: ReadSettings | None = None,
    *,
    distinct: bool = True,
    verbatim: bool = False,
    extend: Extend | None = None,
) -> Lists:
    """Pool files by id. If `distinct`, ||| rows that repeat text and features drop."""
    settings, pools = settings or ReadSettings(), False
    has_joins = bool(settings.scores or settings.gains)

    def numbered_pieces() -> Iterator[tuple[int, Piece]]:
        nonlocal pools
        for number, (_, format, pieces) in enumerate(open_files(paths, settings, verbatim)):
            pools = format.pools
            yield from ((number, piece) for piece in pieces)

    def parsed(numbered: tuple[int, Piece]) -> tuple[int, Lists, np.ndarray | None]:
        lists = numbered[1]()
        return numbered[0], lists, lists.row_hashes() if distinct and pools else None

    files, parts, hashes = map(list, zip(*threaded_map(parsed, numbered_pieces()), strict=True))
    parts[0] = replace(parts[0], inputs=parts[-1].inputs)  # The last knows of all.
    for number, layout in dict(zip(files, (part.layout for part in parts), strict=True)).items():
        require_same_features(
            parts[0].layout, display_name(paths[0]), layout, display_name(paths[number])
        )
    if has_joins:  # By position, so in the file's order. A repeated row then keeps its place.
        lists = pool([with_joins(concatenate(parts), settings)])
        return extend(lists) if extend else lists
    if not extend:
        return pool((parts.pop(0) for _ in files), hashes if distinct and pools else None)
    by_file = groupby(zip(files, parts, strict=True), itemgetter(0))
    wholes = [pool([lists for _, lists in numbered]) for _, numbered in by_file]
    return pool_extended(wholes, extend, distinct and pools)


def pool_extended(parts: Sequence[Lists], extend: Extend, distinct: bool) -> Lists:
    """Rows count as repeated by what the decoder wrote, whatever is added to them."""
    return pool(list(map(extend, parts)), list(map(Lists.row_hashes, parts)) if distinct else None)


def open_files(
    paths: Sequence[FilePath], settings: ReadSettings, verbatim: bool
) -> Iterator[tuple[FilePath, Format, Iterator[Piece]]]:
    """Each file with its format and its pieces; or all as one, if their format joins them."""
    for number, path in enumerate(paths):
        format, content = opened_as(paths[number:], settings)
        if len(paths) > 1 and not (format.pools or (format.joins and number == 0)):
            raise RerankError(
                f"{display_name(path)} is in a format that cannot be pooled with other files"
            )
        yield path, format, format.read(content, settings, verbatim)
        if format.joins:
            return


def opened_as(paths: Sequence[FilePath], settings: ReadSettings) -> tuple[Format, Any]:
    """The first file's format, and what that reads. A pipe can be opened only once."""
    name, path = settings.format, paths[0]
    if settings.candidates and not name:  # A line for each input in each of several files
        name = "systems" if settings.candidates == 1 and len(paths) > 1 else "flat"
    format = lookup("format", name)
    if name in (None, "kaldi", "json", "jsonl"):  # These may be ESPnet's files, or one long line.
        format = next(
            (other for other in _formats() if other.claims and other.claims(path)), format
        )
    content: Any = paths
    if not format and _are_plain_files([file for given in paths for file in files_in(given)]):
        format = lookup("format", "systems")
    if format and not isinstance(format, Format):  # The user's function
        note_input(path)
        format = Format(lambda paths, *_, read=format: iter([partial(read, path)]))
    elif not (format and format.claims):
        first, content = _chunks(path)
        format = format or _detect(first)
        if format.joins:
            content = chain(content, chain.from_iterable(_chunks(other)[1] for other in paths[1:]))
    require_read_by(format.options, settings)
    return format, content


def require_read_by(options: Sequence[str], settings: ReadSettings) -> None:
    uses = {"candidates": "the flat format", "groups": "SVMlight rows", "columns": "tables"}
    if all(column.startswith(REMEMBERED) for column in settings.columns):
        del uses["columns"]
    refuse_unused(settings, {name: (use, name in options) for name, use in uses.items()})


def _formats() -> Iterator[Format]:
    found = (lookup("format", name) for name in REGISTRY["format"])
    return (format for format in found if isinstance(format, Format))


def _chunks(path: FilePath) -> tuple[Chunk, Iterator[Chunk]]:
    """The first chunk with a row, and all of them."""
    rest, seen = chunks(path, last_list_start), []
    for chunk in rest:
        seen.append(chunk)
        if re.search(_FIRST_LINE, chunk.data.data):
            break
    if all(map(Chunk.is_blank, seen)):
        raise RerankError(f"{display_name(path)}: the file has no rows")
    return seen[-1], chain(seen, rest)


def _are_plain_files(paths: Sequence[FilePath]) -> bool:
    """Several files in no format can only be the outputs of several systems."""
    are_files = len(paths) > 1 and all(Path(path).is_file() for path in paths)
    return are_files and not any(_recognised(_chunks(path)[0])[0] for path in paths)


def _detect(chunk: Chunk) -> Format:
    format, position = _recognised(chunk)
    if not format:
        raise chunk.error(
            position, f"cannot tell what format this is; name it with {option('format')}"
        )
    return format


def _recognised(chunk: Chunk) -> tuple[Format | None, int]:
    """Also where the line starts that shows it."""
    # fairseq's rows come after its logs.
    found = re.search(rb"(?<![^\r\n])H-\d+\t.*", chunk.data[:_SAMPLE_BYTES].data)
    if found := found or re.search(_FIRST_LINE, chunk.data.data):
        line = chunk.text(*found.span()).strip()
        named = (
            f for f in _formats() if uncompressed_name(chunk.file).lower().endswith(f.suffixes)
        )
        signed = (f for f in _formats() if f.sign and re.fullmatch(f.sign, line))
        return next(chain(named, signed), None), found.start()
    return None, 0


def with_joins(lists: Lists, settings: ReadSettings) -> Lists:
    """With the scores and gains that come from files of their own, or from memory."""

    def values(given: Any) -> np.ndarray:
        if isinstance(given, InMemory):
            return lists.per_row(given.values, "scores and gains")
        return values_for(Column.read(given), lists)

    for given in settings.scores:
        name, path = (given.name, given) if isinstance(given, InMemory) else split_name(given)
        name = name or uncompressed_name(path)
        if name in lists.layout or name in lists.sparse.names or not re.fullmatch(r"\S+", name):
            raise RerankError(f"scores: {name!r} is taken, or has a space; write NAME=FILE")
        lists = lists.with_columns({name: values(path)})
    gains = {"gain": values(settings.gains)} if settings.gains else {}
    return replace(lists, extras={**lists.extras, **gains})
