"""`auto`: the convention that some rows follow."""

import re
from collections.abc import Sequence

import numpy as np

from rerank.answers.convention import EXACT, WHOLE
from rerank.answers.extraction import first_found
from rerank.answers.markers import CONVENTIONS, MARKED, bare, is_short
from rerank.answers.thinking import without_thinking
from rerank.data import Texts
from rerank.runtime.hashing import number_keys

_SAMPLE = 2000  # Distinct texts

# Shares of the rows that hold any text
_SOME = 0.1
_MOST = 0.5
_NEARLY_ALL = 0.8  # Any text may end in a number, so that takes more.

_SENTENCE_BREAK = re.compile(r"[.!?。]\s+(?=\S)|\n(?=\s*\w)")
_TAIL = 300  # Characters that hold a text's last sentence
_UNMARKED = {"letter": re.compile(r"\(?[A-J]\)?"), "number": re.compile(r"-?\$?[\d.,/]+%?")}


def choose_convention(text: Texts, references: Sequence[str] = ()) -> str:
    """Its name. Where systems mark their answers in different ways, it joins those with "+".
    Long texts that hold no answers get exact matching."""
    left = _sample(text)
    total = sum(count for _, count in left)
    if not total:
        return WHOLE

    def share(rows: list[tuple[str, int]]) -> float:
        return sum(count for _, count in rows) / total

    names = []
    for name, find in MARKED.items():
        rest = [row for row in left if not find(row[0])]
        if len(rest) < len(left):
            names.append(name)
            left = rest
    if share(left) <= _MOST:
        if any(bare(text) for text, _ in left):
            names.append("bare")
        return "+".join(names)
    if share([row for row in left if is_short(row[0])]) >= _MOST * share(left):
        return "+".join([*names, WHOLE])
    if set(map(str.strip, references)) & {text.strip() for text, _ in left if not is_short(text)}:
        return EXACT  # The long texts are the answers themselves.
    for name, form in _UNMARKED.items():
        if _fits(name, form, references[:_SAMPLE], [text for text, _ in left]):
            return "+".join([*names, name])
    return "+".join(names) if 1 - share(left) >= _SOME else EXACT


def answer_in(reference: str) -> str:
    """What it marks as its answer, or else all of it."""
    return first_found(MARKED.values(), reference) or reference.strip()


def _sample(text: Texts) -> list[tuple[str, int]]:
    """Some distinct texts that are not blank, each with its count. They are drawn by their hashes,
    so the order of the rows does not matter."""
    hashes = text.hashes()
    numbers, firsts = number_keys(hashes)
    chosen = np.argsort(hashes[firsts])[:_SAMPLE]
    texts = without_thinking(text.take(firsts[chosen])).strings()
    counts = np.bincount(numbers)[chosen].tolist()
    return [(text, count) for text, count in zip(texts, counts, strict=True) if text.strip()]


def _fits(name: str, form: re.Pattern[str], references: Sequence[str], texts: list[str]) -> bool:
    """By the form of the references' answers, if they have any; or else by how the texts end."""
    answers = list(filter(is_short, filter(None, map(answer_in, references))))
    if len(answers) > _MOST * len(references):
        return _mean([bool(form.fullmatch(answer)) for answer in answers]) > _MOST
    ends = (_SENTENCE_BREAK.split(text.rstrip()[-_TAIL:])[-1] for text in texts)
    return _mean([bool(CONVENTIONS[name](end)) for end in ends]) >= _NEARLY_ALL


def _mean(flags: list[bool]) -> float:
    return sum(flags) / max(1, len(flags))
