"""From files in any format to `Lists`."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np

from rerank.errors import RerankError
from rerank.formats.columns import Column
from rerank.formats.fairseq import read_fairseq
from rerank.formats.files import Chunk, chunks, display_name, uncompressed_name
from rerank.formats.json_lines import read_jsonl, read_sockeye
from rerank.formats.keyed import read_kaldi, values_for
from rerank.formats.moses_nbest import DIALECTS, parse_chunks
from rerank.formats.moses_scan import last_list_start
from rerank.formats.numbers import NUMBER
from rerank.formats.outputs import FilePath
from rerank.formats.svmlight import read_svmlight
from rerank.lists import Lists, concatenate, pool
from rerank.ragged import Selection
from rerank.settings import ReadSettings, split_name
from rerank.texts import Texts

Result = TypeVar("Result")

_SAMPLE_BYTES = 1 << 16
_GLUED = rf"(?:\s*\S+={NUMBER}(?!\S))"
# A format is unmistakable if the whole of the first line matches. The first that does wins.
_SIGNS = {
    "sockeye": r'\{(?=.*"translations?").*"sentence_id".*',
    "jsonl": r'\{\s*"(id|text|features|sparse|gain)".*',
    "nematus": rf"\d+\s*\|\|\|(?:(?!\|\|\|).)*\|\|\|(\s*+{NUMBER}(?!\S))++",
    "marian": rf".*\|\|\|\s*F0=[^|]*\|\|\|\s*{NUMBER}",
    "cdec": rf"\d+\s*\|\|\|(?:(?!\|\|\|).)*\|\|\|{_GLUED}++\s*\|\|\|.*",
    "moses": r".*?\|\|\|.*",
    "svmlight": rf"{NUMBER}\s+(qid:\S+|\d+:{NUMBER})(\s.*)?",
    "kaldi": r"\S+-\d+(\s.*)?",
}


def read_lists(
    paths: Sequence[FilePath],
    settings: ReadSettings | None = None,
    *,
    distinct: bool = True,
    verbatim: bool = False,
    extend: Callable[[Lists], Lists] | None = None,
) -> Lists:
    """Pool files by sentence id. If `distinct`, rows that repeat text and features drop.

    `extend` adds features to each file's lists as the decoder wrote them, before they are pooled.
    """
    settings = settings or ReadSettings()
    name, pieces = _opened(paths, settings, len)
    if not (extend and is_streamed(name, settings)):
        lists = _read(name, pieces, len(paths), settings, distinct, verbatim)
        return extend(lists) if extend else lists
    files = groupby(pieces, attrgetter("file"))
    parts = [_read(name, own, 1, settings, False, verbatim) for _, own in files]
    return pool(list(map(extend, parts)), list(map(Lists.row_hashes, parts)) if distinct else None)


def _whole_lists(blocks: Iterator[Lists]) -> Iterator[Lists]:
    """Hold back each block's last list, which the next block may continue."""
    waiting = next(blocks)
    if waiting.inputs.keys is not None:  # Files that go by key can be matched only to all keys.
        waiting = concatenate([waiting, *blocks])
    for block in blocks:
        if len(waiting) > 1:
            yield waiting.select(np.arange(len(waiting) - 1))
        waiting = concatenate([waiting.select(np.array([len(waiting) - 1])), block])
    yield waiting


def is_streamed(name: str, settings: ReadSettings) -> bool:
    """Whether files can be read and pooled piece by piece."""
    return name in DIALECTS and not (settings.scores or settings.gains)


def map_blocks(
    function: Callable[[Lists], Result],
    path: FilePath,
    settings: ReadSettings,
    *,
    verbatim: bool = False,
) -> Iterator[Result]:
    """Apply `function` to a file block by block, where its format allows that, or else to all of
    it. Adjacent rows with one id share a block."""
    name, pieces = _opened([path], settings, last_list_start)
    if is_streamed(name, settings):
        return parse_chunks(lambda part: function(pool([part])), pieces, DIALECTS[name], verbatim)
    if name == "jsonl" and not (settings.scores or settings.gains):
        return (function(pool([block])) for block in _whole_lists(read_jsonl(pieces)))
    return iter([function(_read(name, pieces, 1, settings, False, verbatim))])


def are_streamed(paths: Sequence[FilePath], settings: ReadSettings) -> bool:
    """The same before reading. A pipe cannot be looked at first, so its format must be given."""
    if settings.format or not Path(paths[0]).is_file():
        return is_streamed(settings.format or "", settings)
    return is_streamed(_opened(paths[:1], settings, len)[0], settings)


def _read(
    name: str,
    pieces: Iterator[Chunk],
    files: int,
    settings: ReadSettings,
    distinct: bool,
    verbatim: bool,
) -> Lists:
    joins = settings.scores or settings.gains
    if name in DIALECTS:
        hashed = distinct and not joins
        parsed = parse_chunks(
            lambda part: (part, part.row_hashes() if hashed else np.empty(0)),
            pieces,
            DIALECTS[name],
            verbatim,
        )
        parts, hashes = zip(*parsed, strict=True)
        if not joins:
            return pool(parts, hashes if distinct else None)
        lists = concatenate(parts)
    elif files > 1:
        raise RerankError(
            f"only lists with ||| fields can be pooled; join the {name} files into one"
        )
    elif name == "jsonl":
        lists = concatenate(list(read_jsonl(pieces)))
    else:
        first = next(pieces)
        lists = _read_whole(
            name, Column.of(chain([first], pieces), first.file, is_log=name == "fairseq"), settings
        )
    # Whatever joins by position does so in the file's order. Rows then stay as they are, since a
    # repeated document still takes up a rank.
    return pool([_joined(lists, settings)])


def _read_whole(name: str, lines: Column, settings: ReadSettings) -> Lists:
    if name == "svmlight":
        return read_svmlight(lines, settings.groups)
    if name == "flat":
        return _read_flat(lines, settings.candidates)
    readers = {
        "kaldi": read_kaldi,
        "fairseq": read_fairseq,
        "sockeye": read_sockeye,
    }
    return readers[name](lines)


def _read_flat(lines: Column, candidates: int | None) -> Lists:
    if candidates is None:
        raise RerankError("the flat format needs --candidates, the lines for each input")
    if len(lines) % candidates:
        raise RerankError(
            f"{lines.file} has {len(lines):,} lines, which is no multiple of {candidates}"
        )
    ids, (text, last) = np.arange(len(lines)) // candidates, lines.partition(b"\t", last=True)
    bare = last.is_empty()  # With no text, trimming has left the score in its place.
    rows = np.arange(len(lines))
    numbers = Texts.gather(
        [last.text, text.text], Selection([len(rows)] * 2, rows + bare * len(rows))
    )
    if bare.all() or not (scores := replace(lines, text=numbers)).are_numbers():
        return Lists.from_rows(ids, lines.text)
    starts = text.text.offsets[:-1]  # Each line is `text TAB score`, as NeMo writes beams.
    text = text.between(starts, np.where(bare, starts, text.text.offsets[1:] - 1))
    return Lists.from_rows(ids, text.text, {"score": scores.numbers()})


def _joined(lists: Lists, settings: ReadSettings) -> Lists:
    def values(path: str) -> np.ndarray:
        return values_for(Column.of(chunks(path), display_name(path)), lists)

    for given in settings.scores:
        name, path = split_name(given)
        name = name or uncompressed_name(path)
        if name in lists.layout or name in lists.sparse.names or not re.fullmatch(r"\S+", name):
            raise RerankError(
                f"scores: {path} needs a name of its own, without spaces; write NAME={path}"
            )
        lists = replace(
            lists,
            layout={**lists.layout, name: 1},
            dense=np.column_stack([lists.dense, values(path)]),
        )
    return (
        replace(lists, extras={**lists.extras, "gain": values(settings.gains)})
        if settings.gains
        else lists
    )


def _opened(
    paths: Sequence[FilePath], settings: ReadSettings, boundary: Callable[[np.ndarray], int]
) -> tuple[str, Iterator[Chunk]]:
    """The format's name, and all the files' chunks. A pipe can be opened only once."""
    pieces = chain.from_iterable(_with_rows(path, boundary) for path in paths)
    seen = [next(pieces)]
    while seen[-1].is_blank():
        seen.append(next(pieces))
    name = settings.format or ("flat" if settings.candidates else _detect(seen[-1]))
    for option, format in (("candidates", "flat"), ("groups", "svmlight")):
        if getattr(settings, option) and name != format:
            raise RerankError(f"--{option} is for the {format} format, not for {name}")
    return name, chain(seen, pieces)


def _with_rows(path: FilePath, boundary: Callable[[np.ndarray], int]) -> Iterator[Chunk]:
    empty = True
    for chunk in chunks(path, boundary):
        empty = empty and chunk.is_blank()
        yield chunk
    if empty:
        raise RerankError(f"{display_name(path)}: the file has no rows")


def _detect(chunk: Chunk) -> str:
    if re.search(rb"(^|\r)H-\d+\t", chunk.data[: 16 * _SAMPLE_BYTES].data, re.MULTILINE):
        return "fairseq"
    if found := re.search(rb"^[ \t]*[^#\s].*", chunk.data.data, re.MULTILINE):
        line = chunk.text(*found.span()).strip()
        for name, sign in _SIGNS.items():
            if re.fullmatch(sign, line):
                return name
    raise chunk.error(
        found.start() if found else 0, "cannot tell what format this is; name it with --format"
    )
