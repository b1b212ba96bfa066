"""NIST's CTM: `recording channel start duration word [confidence]`, in a file for each system."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rerank.data import Inputs, Lists, Texts, end_to_end, joined, offsets_of, paste
from rerank.errors import RerankError
from rerank.formats.base import Format, Piece
from rerank.formats.columns import Column
from rerank.formats.files import Chunk, by_file, system_names
from rerank.formats.numbers import NUMBER
from rerank.formats.word_confidences import as_probabilities, packed
from rerank.runtime.hashing import number_keys
from rerank.settings import ReadSettings

_NULL_WORD = Texts.of(["@"])
_SHAPE = "expected `recording channel start duration word`, and perhaps a confidence"


class _Words(NamedTuple):
    recordings: Texts
    channels: Texts
    starts: np.ndarray
    words: Texts
    confidences: np.ndarray  # NaN where there is none


def read_ctm(files: list[Column]) -> Lists:
    """Each system has a row for every recording; an empty one, if it heard nothing there."""
    parts = list(map(_words, files))
    sizes = [len(part.starts) for part in parts]
    recordings, channels, starts, words, confidences = map(end_to_end, zip(*parts, strict=True))
    ids, keys = _inputs(recordings, channels)
    rows = ids * len(files) + np.arange(len(files)).repeat(sizes)
    order = np.lexsort((starts, rows))
    order = order[(words.hashes() != _NULL_WORD.hashes())[order]]
    offsets = offsets_of(np.bincount(rows[order], minlength=len(keys) * len(files)))
    spaced = joined(paste(" ", words.take(order)), offsets)
    first, last = spaced.offsets[:-1], spaced.offsets[1:] - 1
    text = Texts.from_spans(spaced.data, np.minimum(first + 1, last), last)
    ids, systems = np.divmod(np.arange(len(text)), len(files))
    names = system_names([file.file for file in files])
    lists = replace(
        Lists.from_rows(ids, text, system=systems), inputs=Inputs(keys=keys, systems=names)
    )
    if np.isnan(confidences).all():
        return lists
    return replace(lists, word_confidences=packed(confidences[order], offsets))


def _words(lines: Column) -> _Words:
    lines = lines.filled()
    rest = lines = lines.take(np.delete(np.arange(len(lines)), lines.starting_with(b";;")))
    if not len(lines):
        raise RerankError(f"{lines.file}: the file has no words")
    fields = []
    for _ in range(6):  # Later fields, a word's type and its speaker, are not needed.
        field, rest = rest.partition()
        fields.append(field)
    recordings, channels, starts, durations, words, confidences = fields
    lines.require(~words.is_empty(), _SHAPE)
    if len(marks := words.starting_with(b"<ALT")):
        raise lines.error(marks[0], "alternatives would count as words; keep one of each")
    _numbers(durations)
    is_given = ~confidences.is_empty()
    is_given[confidences.starting_with(b"NA\n")] = False
    given, values = confidences.take(np.flatnonzero(is_given)), np.full(len(lines), np.nan)
    values[is_given] = as_probabilities(_numbers(given))
    confidences.require(~np.isinf(values), "expected a confidence from 0 to 1")
    return _Words(recordings.text, channels.text, _numbers(starts), words.text, values)


def _numbers(column: Column) -> np.ndarray:
    """A comma can only be a decimal one here."""
    data = np.where(column.text.data == ord(","), np.uint8(ord(".")), column.text.data)
    return replace(column, text=Texts(column.text.offsets, data)).numbers()


def _inputs(recordings: Texts, channels: Texts) -> tuple[np.ndarray, list[str]]:
    """A key names the channel too, if some recording has several."""
    both = paste(recordings, "-", channels)
    (ids, firsts), (pairs, first_pairs) = (number_keys(own.hashes()) for own in (recordings, both))
    if len(first_pairs) == len(firsts):
        return ids.astype(np.int64), recordings.take(firsts).strings()
    return pairs.astype(np.int64), both.take(first_pairs).strings()


def _pieces(chunks: Iterator[Chunk], _: ReadSettings, __: bool) -> Iterator[Piece]:
    yield partial(read_ctm, list(map(Column.of, by_file(chunks))))


_LINE = rf"\S+\s+[12ABab0](\s+(?=\S*\.){NUMBER}){{2}}\s+\S+(\s+{NUMBER})?"
FORMAT = Format(_pieces, _LINE, joins=True, suffixes=(".ctm",))
