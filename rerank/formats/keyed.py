"""Kaldi-style files: `utterance-rank text` for lists, and `key value` for all that joins them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rerank.data import Lists, Texts
from rerank.errors import RerankError, at_line, listed, quoted
from rerank.formats.base import Format
from rerank.formats.columns import Column, find
from rerank.formats.lines import TRN, without_scores
from rerank.settings import ReadSettings

log = logging.getLogger("rerank")

_MAX_RANK = 10**9
_ALTERNATIVES = re.compile(r"\{[^{}]*/[^{}]*\}")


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
    return without_scores(Lists.from_rows(ids, text.text, keys=keys, rank=rank), lines.file)


def _are_ranks(spelt: Column, numbers: np.ndarray, ids: np.ndarray) -> bool:
    """Ranks start from 0 or 1 in most lists. Numbers of utterances start anywhere, or are padded
    with zeros, as ranks are only if they are short and every list has its first."""
    started = len(np.unique(ids[numbers <= 1])) / (ids.max() + 1)
    widths = np.diff(spelt.text.offsets)[spelt.starting_with(b"0")] - 1
    if widths.max(initial=0) > 1:
        return widths.max() < 4 and started == 1 and np.ptp(np.bincount(ids)) == 0
    return started > 0.5 or ids.max() == 0


def without_tensors(lines: Column) -> Column:
    """ESPnet prints a score as `tensor(-2.5)`, perhaps with its device."""
    data = lines.text.data.tobytes()
    return replace(
        lines, text=Texts.from_lines(re.sub(rb"tensor\(([^,)\n]*)[^)\n]*\)", rb"\1", data))
    )


def values_for(lines: Column, lists: Lists) -> np.ndarray:
    """A number for each row: lines of `number` in the rows' order, or of `key-rank number`."""
    lines = without_tensors(lines.filled())
    keys, values = lines.partition()
    if len(lines) != lists.rows:
        raise RerankError(f"{lines.file} has {len(lines):,} values for {lists.rows:,} rows")
    if values.is_empty()[0]:
        return lines.numbers()
    keys.require_distinct()
    keys.require(find(keys.text, lists.row_keys()) >= 0, "expected the key of a row, as input-rank")
    return values.numbers()[find(lists.row_keys(), keys.text)]


def in_order_of(
    keys: Sequence[str], lines: Sequence[str], name: str, by_position: bool = True
) -> list[str]:
    """What the lines say for each of `keys`; then, by key, those that have no list.

    Each is `key text`, or sclite's `text (key)`. Lines with no keys may go `by_position`.
    """
    filled = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    known, tagged = set(keys), [TRN.fullmatch(line) for _, line in filled]
    pairs = [
        (words[0], "".join(words[1:])) for words in (line.split(None, 1) for _, line in filled)
    ]
    if all(tagged) and not known <= {key for key, _ in pairs}:
        pairs = [(_unprefixed(found[2], known), found[1]) for found in filter(None, tagged)]
        for number, line in filled:
            if found := _ALTERNATIVES.search(line):
                cause = f"the alternatives in braces, {quoted(found[0])}, would count as words"
                raise at_line(name, number, f"{cause}; keep one of each")
    texts = dict(pairs)
    if not known <= texts.keys() and (plain := _by_position(keys, lines, list(texts))) is not None:
        if not by_position:
            raise RerankError(f"{name} needs a key on each line, as a batch comes in any order")
        return plain
    if len(texts) < len(pairs):
        seen: dict[str, int] = {}
        for (number, _), (key, _) in zip(filled, pairs, strict=True):
            if seen.setdefault(key, number) != number:
                raise RerankError(f"{name}:{number}: the key {key} is repeated")
    if missing := [key for key in keys if key not in texts]:
        cause = f"has no line that starts with {listed(missing, 3)}, as the lists' keys need"
        raise RerankError(f"{name} {cause}; nor just a line for each of the {len(keys):,} inputs")
    return [*map(texts.pop, keys), *(texts[key] for key in sorted(texts))]


def _unprefixed(key: str, known: set[str]) -> str:
    """sclite wants the speaker before each key."""
    endings = (key[found.end() :] for found in re.finditer("^|[-_]", key))
    return next(filter(known.__contains__, endings), key)


def _by_position(
    keys: Sequence[str], lines: Sequence[str], first_words: list[str]
) -> list[str] | None:
    """None if the lines seem to have keys of their own, or are not one for each input."""
    if len(first_words) == sum(map(bool, map(str.strip, lines))) and all(
        re.search(r"\d", word) and " " in line.strip()
        for word, line in zip(first_words, filter(str.strip, lines), strict=True)
    ):
        return None
    if all(map(str.isdecimal, keys)) and max(numbers := list(map(int, keys))) < len(lines):
        return [lines[number] for number in numbers]
    is_aligned = len(lines) >= len(keys) and not "".join(lines[len(keys) :]).strip()
    return list(lines[: len(keys)]) if is_aligned else None


KALDI = Format.of_lines(read_kaldi, r"\S+-\d+(\s.*)?")
