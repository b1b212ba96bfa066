"""SVMlight and LETOR rows: `grade qid:7 1:0.5 9:-1 # document`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rerank.data import MAX_ID, Lists, Selection, Sparse, Texts, numerals, paste
from rerank.errors import RerankError, option
from rerank.formats.base import Format
from rerank.formats.columns import Column
from rerank.formats.files import uncompressed_name
from rerank.formats.moses.scan import COLON
from rerank.formats.numbers import NUMBER
from rerank.formats.outputs import FilePath
from rerank.formats.scanning import SPACE
from rerank.runtime.hashing import number_keys
from rerank.settings import ReadSettings


def read_svmlight(lines: Column, settings: ReadSettings) -> Lists:
    groups = settings.groups
    body, comments = lines.partition(b"#")
    filled = np.flatnonzero(~body.is_empty())
    grades, entries = body.take(filled).partition()
    if not len(grades):
        raise RerankError(f"{lines.file}: the file has no rows")
    keys = None
    if len(entries.starting_with(b"qid:")):
        if groups:
            raise RerankError(f"{lines.file} has qid:, so it takes no {option('groups')}")
        queries, entries = entries.partition()
        queries.require(
            np.isin(np.arange(len(queries)), queries.starting_with(b"qid:")), "expected qid:"
        )
        ids, keys = queries.partition(b":")[1].numbered()
    else:
        ids = _ids_from_sizes(lines.file, groups, len(grades))
    documents, gains = _documents(comments.take(filled)), grades.numbers()
    lists = Lists.from_rows(ids, documents, {}, _entries(entries), keys=keys, gain=gains)
    return replace(lists, absent_is_zero=True)


def _entries(entries: Column) -> Sparse:
    data, lines = entries.text.data, entries.text.offsets
    is_colon = data == COLON
    # With colons as spaces, indices and values are one run of numbers.
    spaced = Texts(entries.text.offsets, np.where(is_colon, np.uint8(SPACE), data))
    offsets, numbers = replace(entries, text=spaced).number_lists()
    # Each token needs exactly one colon: colons and ends of tokens must alternate.
    is_end = (data <= SPACE) & (np.roll(data, 1) > SPACE)
    balance = np.cumsum(is_colon.view(np.int8) - is_end.view(np.int8), dtype=np.int8)
    unpaired, colons = (
        np.diff(np.searchsorted(np.flatnonzero(places), lines))
        for places in ((balance < 0) | (balance > 1), is_colon)
    )
    paired = (unpaired == 0) & (np.diff(offsets) == 2 * colons)
    entries.require(paired, "expected index:value pairs")
    indices, values = numbers[::2], numbers[1::2].copy()
    rows = np.repeat(np.arange(len(entries)), np.diff(offsets) // 2)
    rising = (np.diff(indices, prepend=-1) > 0) | (np.diff(rows, prepend=-1) > 0)
    bad = rows[~rising | (indices < 0) | (indices > 2**53) | (indices != indices.round())]
    entries.require(~np.isin(np.arange(len(entries)), bad), "expected whole, rising indices")
    columns, firsts = number_keys(indices.astype(np.int64))
    return Sparse(offsets // 2, columns, values, [str(int(index)) for index in indices[firsts]])


def _documents(comments: Column) -> Texts:
    """A comment's first word, or what follows LETOR's `docid =`; or else the line's number."""
    if comments.is_empty().all():
        return numerals(comments.lines)
    named = comments.partition(b"=")[1].partition()[0]
    is_named = np.isin(np.arange(len(comments)), comments.starting_with(b"docid"))
    choice = np.where(comments.is_empty(), 2, is_named & ~named.is_empty())
    # Beside names, a bare number could be another document's.
    forms = comments.partition()[0].text, named.text, paste("line-", numerals(comments.lines))
    order = choice * len(comments) + np.arange(len(comments))
    return Texts.gather(forms, Selection([len(comments)] * 3, order))


def sizes_file(file: FilePath) -> Path:
    return Path(file).with_name(uncompressed_name(file) + ".query")


def _ids_from_sizes(file: str, groups: FilePath | None, rows: int) -> np.ndarray:
    groups = groups or sizes_file(file)
    if not Path(groups).exists():
        raise RerankError(
            f"{file} has no qid:, and there is no {groups}; give the lists' sizes with "
            f"{option('groups')}"
        )
    sizes = Column.read(groups).filled().whole_numbers("the size of a list", MAX_ID)
    if sizes.sum() != rows:
        raise RerankError(
            f"the sizes in {groups} add up to {sizes.sum():,}, but {file} has {rows:,} rows"
        )
    return np.repeat(np.arange(len(sizes)), sizes)


FORMAT = Format.of_lines(read_svmlight, rf"{NUMBER}\s+(qid:\S+|\d+:{NUMBER})(\s.*)?", "groups")
