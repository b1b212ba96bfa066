"""A fixed number of lines for each input: a text, perhaps with a tab and a score after it."""

from dataclasses import replace

import numpy as np

from rerank.data import Lists, Selection, Texts
from rerank.errors import RerankError, option
from rerank.formats.base import Format
from rerank.formats.columns import Column
from rerank.settings import ReadSettings


def read_flat(lines: Column, settings: ReadSettings) -> Lists:
    if (candidates := settings.candidates) is None:
        raise RerankError(f"the flat format needs {option('candidates')}, the lines for each input")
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


FORMAT = Format.of_lines(read_flat, "", "candidates")
