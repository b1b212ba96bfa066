"""The check for formats of bare lines: texts hold no key or score that every line has.

Where one is found, it is taken out and used as what it is.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rerank.data import MAX_MAGNITUDE, Lists, Reading, Texts
from rerank.errors import RerankError
from rerank.formats.numbers import NUMBER

TRN = re.compile(r"\s*(.*?)\s*\(([^()\s]+)\)\s*")

_BETWEEN = r"(?:\t|\|\|\|)"
_SURE_SCORE = r"-\d+\.\d+|\d+\.\d{3,}"  # What no sentence after sentence starts or ends with
# Each matches any line, with an empty score if it has none.
_SCORED = [
    re.compile(rf"(?m)^[ \t]*+(?:{pattern}|.*)[ \t]*$")
    for pattern in (
        rf"(?:(?P<text>.*){_BETWEEN} *)?(?P<score>{NUMBER})",
        rf"(?P<score>{NUMBER})(?: *{_BETWEEN}(?P<text>.*))?",
        rf"(?P<score>{_SURE_SCORE})(?: (?P<text>.*))?",
        rf"(?:(?P<text>.*) )?(?P<score>{_SURE_SCORE})",
    )
]
_KEYED = re.compile(r"(\S*\d\S*)(?:([ \t])\s*(.*))?")
_FEW = 0.1  # The share of lines that may be faulty
_FEWEST_NUMBERED = 10  # Fewer lines may all start with a number by chance.


def without_scores(lists: Lists, name: str) -> Lists:
    """With the feature `score`, if each line has one before or after its text."""
    for pattern in _SCORED:
        if not (first := pattern.match(lists.text[0])) or not first["score"]:
            continue
        columns = list(zip(*pattern.findall(lists.text.data[:-1].tobytes().decode()), strict=True))
        texts, numbers = (columns[pattern.groupindex[group] - 1] for group in ("text", "score"))
        blanks = int((np.diff(lists.text.offsets) == 1).sum())
        bare, unscored, count = (
            texts.count("") - blanks,
            numbers.count("") - blanks,
            lists.rows - blanks,
        )
        if 2 * bare > count or unscored > _FEW * count:
            continue
        if "" in numbers:
            row = numbers.index("") + 1
            raise RerankError(f"{name}: nearly every row has a score in it, but row {row} has none")
        scores = np.array(numbers, np.float64)
        if np.abs(scores).max() > MAX_MAGNITUDE:
            raise RerankError(f"{name}: a score is past the limit of {MAX_MAGNITUDE:g}")
        lists = replace(lists, text=Texts.of(map(str.strip, texts)))
        return noted(lists.with_columns({"score": scores}), name, "each line has its score")
    return lists


def keyed(lines: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """Keys and texts, if every line is `key text`, or sclite's `text (key)`."""
    if not (lines and (TRN.fullmatch(lines[0]) or _KEYED.fullmatch(lines[0]))):
        return None
    tagged = list(filter(None, map(TRN.fullmatch, lines)))
    if len(tagged) == len(lines) and any(match[1] for match in tagged):
        return [match[2] for match in tagged], [match[1] for match in tagged]
    found = list(filter(None, map(_KEYED.fullmatch, lines)))
    if len(found) < len(lines) or 2 * sum(bool(match[3]) for match in found) <= len(lines):
        return None
    keys = [match[1] for match in found]
    if not all(re.search(r"[^\W\d]|\d[-_]\d", key) for key in keys):
        is_sure = len(lines) >= _FEWEST_NUMBERED or all(match[2] == "\t" for match in found)
        if not (is_sure and all(map(str.isdecimal, keys))):
            return None
    return keys, [match[3] or "" for match in found]


def without_keys(lists: Lists, name: str) -> Lists:
    """With the inputs' keys, if all the lines of each list have one and the same."""
    if len(lists) < 2 or keyed([lists.text[0]] * _FEWEST_NUMBERED) is None:
        return lists
    if (pairs := keyed(lists.texts)) is None:
        return lists
    all_keys = np.array(pairs[0], object)
    keys = all_keys[lists.offsets[:-1]]
    if (keys.repeat(lists.sizes) != all_keys).any() or len(set(keys)) < len(keys):
        return lists
    inputs = replace(lists.inputs, keys=keys.tolist())
    lists = replace(lists, text=Texts.of(pairs[1]), inputs=inputs)
    return noted(lists, name, "each line has its input's key")


def noted(lists: Lists, name: str, note: str) -> Lists:
    reading = lists.inputs.reading or Reading(name)
    reading.notes.append(note)
    return replace(lists, inputs=replace(lists.inputs, reading=reading))
