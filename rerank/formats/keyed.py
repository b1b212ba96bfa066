"""Kaldi-style files: `utterance-rank text` for lists, and `key value` for all that joins them."""

import logging
from collections.abc import Sequence

import numpy as np

from rerank.data import Lists, Texts
from rerank.errors import RerankError, listed
from rerank.formats.base import Format
from rerank.formats.columns import Column, find
from rerank.settings import ReadSettings

log = logging.getLogger("rerank")

_MAX_RANK = 10**9


def read_kaldi(lines: Column, _: ReadSettings) -> Lists:
    row_keys, text = lines.filled().partition()
    row_keys.require_distinct()
    utterances, ranks = row_keys.partition(b"-", last=True)
    row_keys.require(~ranks.is_empty(), "expected a key such as utterance-1")
    ids, keys = utterances.numbered()
    rank = ranks.whole_numbers("a rank", _MAX_RANK)
    if not _are_ranks(ranks, rank, ids):
        log.warning("%s: the keys do not end in ranks, so each line is an input", lines.file)
        (ids, keys), rank = row_keys.numbered(), np.ones(len(ids), np.int64)
    # An archive of scores can stand in for the text. Word ids have no sign or decimal point.
    if text.are_numbers() and np.isin(text.text.data, list(b".-")).any():
        scores = {"score": text.numbers()}
        return Lists.from_rows(ids, Texts.of([""] * len(ids)), scores, keys=keys, rank=rank)
    return Lists.from_rows(ids, text.text, keys=keys, rank=rank)


def _are_ranks(spelt: Column, numbers: np.ndarray, ids: np.ndarray) -> bool:
    """Ranks start from 0 or 1 in most lists. Numbers of utterances start anywhere, or are padded
    with zeros, as ranks are only if they are short and every list has its first."""
    started = len(np.unique(ids[numbers <= 1])) / (ids.max() + 1)
    widths = np.diff(spelt.text.offsets)[spelt.starting_with(b"0")] - 1
    if widths.max(initial=0) > 1:
        return widths.max() < 4 and started == 1 and np.ptp(np.bincount(ids)) == 0
    return started > 0.5 or ids.max() == 0


def values_for(lines: Column, lists: Lists) -> np.ndarray:
    """A number for each row: lines of `number` in the rows' order, or of `key-rank number`."""
    lines = lines.filled()
    keys, values = lines.partition()
    if len(lines) != lists.rows:
        raise RerankError(f"{lines.file} has {len(lines):,} values for {lists.rows:,} rows")
    if values.is_empty()[0]:
        return lines.numbers()
    keys.require_distinct()
    keys.require(find(keys.text, lists.row_keys()) >= 0, "expected the key of a row, as input-rank")
    return values.numbers()[find(lists.row_keys(), keys.text)]


def in_order_of(keys: Sequence[str], lines: Sequence[str], name: str) -> list[str]:
    """What `key text` lines say for each of `keys`; then, by key, the lines that have no list."""
    texts: dict[str, str] = {}
    for number, line in enumerate(lines, start=1):
        if parts := line.split(maxsplit=1):
            if parts[0] in texts:
                raise RerankError(f"{name}:{number}: the key {parts[0]} is repeated")
            texts[parts[0]] = "".join(parts[1:])
    if missing := [key for key in keys if key not in texts]:
        raise RerankError(
            f"{name} has no line that starts with {listed(missing, 3)}, as the lists' keys need"
        )
    return [*map(texts.pop, keys), *(texts[key] for key in sorted(texts))]


KALDI = Format.of_lines(read_kaldi, r"\S+-\d+(\s.*)?")
