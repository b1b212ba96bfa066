"""A fixed number of lines for each input."""

import numpy as np

from rerank.data import Lists
from rerank.errors import RerankError, option
from rerank.formats.base import Format
from rerank.formats.columns import Column
from rerank.formats.lines import without_keys, without_scores
from rerank.settings import ReadSettings


def read_flat(lines: Column, settings: ReadSettings) -> Lists:
    if (candidates := settings.candidates) is None:
        raise RerankError(f"the flat format needs {option('candidates')}, the lines for each input")
    if len(lines) % candidates:
        raise RerankError(
            f"{lines.file} has {len(lines):,} lines, which is no multiple of {candidates}"
        )
    lists = Lists.from_rows(np.arange(len(lines)) // candidates, lines.text)
    return without_scores(without_keys(lists, lines.file), lines.file)


FORMAT = Format.of_lines(read_flat, "", "candidates")
