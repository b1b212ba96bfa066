"""From files in any format to `Lists`."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from operator import itemgetter

import numpy as np

from rerank.data import Lists, concatenate, pool, require_same_features
from rerank.errors import RerankError, option
from rerank.formats.base import Format, Piece
from rerank.formats.columns import Column
from rerank.formats.files import Chunk, chunks, display_name, uncompressed_name
from rerank.formats.keyed import values_for
from rerank.formats.moses.scan import last_list_start
from rerank.formats.outputs import FilePath, note_input
from rerank.runtime.registry import REGISTRY, lookup
from rerank.runtime.threads import threaded_map
from rerank.settings import ReadSettings, refuse_unused, split_name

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
        for number, path in enumerate(paths):
            format, pieces = open_lists(path, settings, verbatim, len(paths) > 1)
            pools = format.pools
            yield from ((number, piece) for piece in pieces)

    def parsed(numbered: tuple[int, Piece]) -> tuple[int, Lists, np.ndarray | None]:
        lists = numbered[1]()
        return numbered[0], lists, lists.row_hashes() if distinct and pools else None

    files, parts, hashes = zip(*threaded_map(parsed, numbered_pieces()), strict=True)
    for number, layout in dict(zip(files, (part.layout for part in parts), strict=True)).items():
        require_same_features(
            parts[0].layout, display_name(paths[0]), layout, display_name(paths[number])
        )
    if has_joins:  # By position, so in the file's order. A repeated row then keeps its place.
        lists = pool([_joined(concatenate(parts), settings)])
        return extend(lists) if extend else lists
    if not extend:
        return pool(parts, hashes if distinct and pools else None)
    by_file = groupby(zip(files, parts, strict=True), itemgetter(0))
    wholes = [pool([lists for _, lists in numbered]) for _, numbered in by_file]
    return pool_extended(wholes, extend, distinct and pools)


def pool_extended(parts: Sequence[Lists], extend: Extend, distinct: bool) -> Lists:
    """Rows count as repeated by what the decoder wrote, whatever is added to them."""
    return pool(list(map(extend, parts)), list(map(Lists.row_hashes, parts)) if distinct else None)


def open_lists(
    path: FilePath, settings: ReadSettings, verbatim: bool, is_pooled: bool
) -> tuple[Format, Iterator[Piece]]:
    """A file's format, and its pieces. A pipe can be opened only once."""
    format = lookup("format", settings.format or ("flat" if settings.candidates else None))
    if format and not isinstance(format, Format):  # The user's function
        note_input(path)
        return Format(lambda *_: iter(())), iter([partial(format, path)])
    rest, seen = chunks(path, last_list_start), []
    for chunk in rest:
        seen.append(chunk)
        if re.search(_FIRST_LINE, chunk.data.data):
            break
    if all(map(Chunk.is_blank, seen)):
        raise RerankError(f"{display_name(path)}: the file has no rows")
    format = format or _detect(seen[-1])
    uses = {"candidates": "the flat format", "groups": "SVMlight rows"}
    refuse_unused(settings, {name: (use, name in format.options) for name, use in uses.items()})
    if is_pooled and not format.pools:
        raise RerankError(f"only lists with ||| fields can be pooled, unlike {display_name(path)}")
    return format, format.read(chain(seen, rest), settings, verbatim)


def _detect(chunk: Chunk) -> Format:
    # fairseq's rows come after its logs.
    found = re.search(rb"(?<![^\r\n])H-\d+\t.*", chunk.data[:_SAMPLE_BYTES].data)
    if found := found or re.search(_FIRST_LINE, chunk.data.data):
        line = chunk.text(*found.span()).strip()
        for name in REGISTRY["format"]:
            if (sign := getattr(lookup("format", name), "sign", "")) and re.fullmatch(sign, line):
                return lookup("format", name)
    cause = f"cannot tell what format this is; name it with {option('format')}"
    raise chunk.error(found.start() if found else 0, cause)


def _joined(lists: Lists, settings: ReadSettings) -> Lists:
    for given in settings.scores:
        name, path = split_name(given)
        name = name or uncompressed_name(path)
        if name in lists.layout or name in lists.sparse.names or not re.fullmatch(r"\S+", name):
            cause = f"needs a name of its own, without spaces; write NAME={path}"
            raise RerankError(f"scores: {path} {cause}")
        lists = lists.with_columns({name: values_for(Column.read(path), lists)})
    gains = {"gain": values_for(Column.read(settings.gains), lists)} if settings.gains else {}
    return replace(lists, extras={**lists.extras, **gains})
