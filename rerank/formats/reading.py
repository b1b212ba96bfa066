"""From files in any format to `Lists`."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from rerank.data import Lists, Reading, concatenate, pool, require_same_features
from rerank.errors import RerankError, option
from rerank.formats.base import SAMPLE_RECORDS, Format, Piece
from rerank.formats.check import require_finite
from rerank.formats.columns import Column
from rerank.formats.expected import Expected
from rerank.formats.files import Chunk, chunks, display_name, files_in, uncompressed_name
from rerank.formats.keyed import values_for
from rerank.formats.moses.scan import last_list_start
from rerank.formats.outputs import FilePath, note_input
from rerank.formats.strays import without_named_strays
from rerank.runtime.registry import REGISTRY, lookup
from rerank.runtime.threads import threaded_map
from rerank.settings import REMEMBERED, InMemory, ReadSettings, refuse_unused, split_name

log = logging.getLogger("rerank")

Extend = Callable[[Lists], Lists]  # Adds features to one file's lists, before they are pooled

_SAMPLE_BYTES, _PEEK_BYTES = 1 << 20, 1 << 16
_ANYTHING = Expected()
_FIRST_LINE = rb"(?m)^[ \t]*[^#\s].*"


def read_lists(
    paths: Sequence[FilePath],
    settings: ReadSettings | None = None,
    *,
    distinct: bool = True,
    verbatim: bool = False,
    extend: Extend | None = None,
    sample: int | None = SAMPLE_RECORDS,
    expected: Expected = _ANYTHING,
) -> Lists:
    """Pool files by id. If `distinct`, ||| rows that repeat text and features drop.

    A table's first `sample` records propose its roles.
    """
    settings, pools = settings or ReadSettings(), False
    has_joins = bool(settings.scores or settings.gains)

    def numbered_pieces() -> Iterator[tuple[int, Piece]]:
        nonlocal pools
        files = open_files(paths, settings, verbatim, sample, expected)
        for number, (_, format, pieces) in enumerate(files):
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
    paths: Sequence[FilePath],
    settings: ReadSettings,
    verbatim: bool,
    sample: int | None,
    expected: Expected,
) -> Iterator[tuple[FilePath, Format, Iterator[Piece]]]:
    """Each file with its format and its pieces; or all as one, if their format joins them."""
    for number, path in enumerate(paths):
        format, content = opened_as(paths[number:], settings)
        if len(paths) > 1 and not (format.pools or (format.joins and number == 0)):
            raise RerankError(
                f"{display_name(path)} is in a format that cannot be pooled with other files"
            )
        if Path(path).is_dir() and not format.takes_folders:
            without_named_strays(files_in(path), folder := Reading())
            for note in folder.notes:
                log.info("%s", note)
        more = [sample, expected] if format.tables else []
        yield path, format, format.read(content, settings, verbatim, *more)
        if format.joins:
            return


def opened_as(paths: Sequence[FilePath], settings: ReadSettings) -> tuple[Format, Any]:
    """The first file's format, and what that reads. A pipe can be opened only once."""
    name, path = settings.format, paths[0]
    if settings.candidates and not name:  # A line for each input in each of several files
        name = "systems" if settings.candidates == 1 and len(paths) > 1 else "flat"
    format = lookup("format", name)
    may_claim = name in (
        None,
        "kaldi",
        "json",
        "jsonl",
        "trec",
    )  # As ESPnet's files, or one long line
    if may_claim:
        format = _claimant(path) or format
    if format and not isinstance(format, Format):  # The user's function
        note_input(path)
        require_read_by([], settings)
        return Format(partial(_own_pieces, format)), path
    files = _files(paths)
    if not format and _are_plain_files(files):
        format = lookup("format", "systems")
    elif Path(path).is_dir() and not (format and format.takes_folders):
        if not files:
            raise RerankError(f"{path} has no files")
        paths, path = files, files[0]
        format = (_claimant(path) if may_claim else None) or format
    content: Any = paths
    if not (format and format.claims):
        first, content = _chunks(path)
        format = format or _detect(first)
        if format.joins:
            content = chain(content, chain.from_iterable(_chunks(other)[1] for other in paths[1:]))
        elif paths is files and len(files) > 1:
            raise RerankError(f"{Path(path).parent} holds lists in this format; name its files")
    require_read_by(format.options, settings)
    return format, content


def require_read_by(options: Sequence[str], settings: ReadSettings) -> None:
    if not (settings.candidates or settings.groups or settings.columns):
        return
    uses = {"candidates": "the flat format", "groups": "SVMlight rows", "columns": "tables"}
    if all(column.startswith(REMEMBERED) for column in settings.columns):
        del uses["columns"]
    refuse_unused(settings, {name: (use, name in options) for name, use in uses.items()})


def format_name(format: Format, path: FilePath) -> str:
    """Of several names, the one that the file has."""
    names = [name for name in REGISTRY["format"] if lookup("format", name) is format] or ["yours"]
    suffix = Path(uncompressed_name(next(iter(files_in(path)), path))).suffix
    return suffix[1:] if suffix[1:] in names else names[0]


def _formats() -> Iterator[Format]:
    found = (lookup("format", name) for name in REGISTRY["format"])
    return (format for format in found if isinstance(format, Format))


def _boundary(data: np.ndarray) -> int:
    """A chunk of lists with ||| ends where a list does."""
    return last_list_start(data) if b"|||" in data[:_PEEK_BYTES].tobytes() else len(data)


def _chunks(path: FilePath) -> tuple[Chunk, Iterator[Chunk]]:
    """The first chunk with a row, and all of them."""
    rest, seen = chunks(path, _boundary), []
    for chunk in rest:
        seen.append(chunk)
        if re.search(_FIRST_LINE, chunk.data.data):
            break
    if all(map(Chunk.is_blank, seen)):
        raise RerankError(f"{display_name(path)}: the file has no rows")
    return seen[-1], chain(seen, rest)


def _own_pieces(read: Callable[[FilePath], Lists], path: FilePath, *_: Any) -> Iterator[Piece]:
    yield lambda: require_finite(read(path), display_name(path))


def _claimant(path: FilePath) -> Format | None:
    return next((format for format in _formats() if format.claims and format.claims(path)), None)


def _files(paths: Sequence[FilePath]) -> list[FilePath]:
    return [file for path in paths for file in without_named_strays(files_in(path), Reading())]


def _are_plain_files(paths: Sequence[FilePath]) -> bool:
    """Several files can only be the outputs of systems, if they are not mostly in some format.
    A first line may look like anything, and one with a key looks like Kaldi's."""
    if len(paths) < 2 or not all(Path(path).is_file() for path in paths):
        return False
    keyed, known = lookup("format", "kaldi"), 0
    for path in paths:
        known += (_claimant(path) or _recognised(_chunks(path)[0])[0]) not in (None, keyed)
        if 2 * known >= len(paths):
            return False
    return True


def _detect(chunk: Chunk) -> Format:
    format, position = _recognised(chunk)
    if not format:
        advice = (
            f"name it with {option('format')}, or give {option('candidates', 'N')} for bare lines"
        )
        raise chunk.error(position, f"cannot tell what format this is; {advice}, N to an input")
    return format


def _recognised(chunk: Chunk) -> tuple[Format | None, int]:
    """Also where the line starts that shows it."""
    # fairseq's rows come after its logs.
    found = re.search(rb"H-(?<![^\r\n]H-)\d+\t.*", chunk.data[:_SAMPLE_BYTES].data)
    if found := found or re.search(_FIRST_LINE, chunk.data.data):
        line = chunk.text(*found.span()).strip()
        named = (
            f for f in _formats() if uncompressed_name(chunk.file).lower().endswith(f.suffixes)
        )
        signed = (f for f in _formats() if f.sign and re.fullmatch(f.sign, line))
        runs = lookup("format", "trec")  # Its files may be called .tsv, but have no header.
        is_run = re.fullmatch(runs.sign, line)
        return runs if is_run else next(chain(named, signed), None), found.start()
    return None, 0


def with_joins(lists: Lists, settings: ReadSettings, takes_gaps: bool = False) -> Lists:
    """With the scores and gains that come from files of their own, or from memory."""
    names: dict[str, Any] = {}
    for given in settings.scores:
        name, path = (given.name, given) if isinstance(given, InMemory) else split_name(given)
        name = name or uncompressed_name(path)
        is_taken = name in names or name in lists.layout or name in lists.sparse.names
        if is_taken or not isinstance(name, str) or name.split() != [name]:
            raise RerankError(f"scores: {name!r} is taken, or has a space; write NAME=FILE")
        names[name] = path
    if names:
        columns = _columns(lists, list(names.values()), takes_gaps)
        lists = lists.with_columns(dict(zip(names, columns, strict=True)))
    if settings.gains:
        [gains] = _columns(lists, [settings.gains], False)
        lists = replace(lists, extras={**lists.extras, "gain": gains})
    return lists


def _columns(lists: Lists, given: list[Any], takes_gaps: bool) -> Iterable[np.ndarray]:
    if isinstance(given[0], InMemory):
        return lists.per_row([own.values for own in given], "scores and gains", takes_gaps)
    return [values_for(Column.read(path), lists) for path in given]
