"""`auto`: the convention that some rows follow."""

import re
from collections.abc import Sequence

import numpy as np

from rerank.answers.conventions import CONVENTIONS, MARKED, bare, is_short
from rerank.answers.extraction import EXACT, distinct_texts, first_found
from rerank.data import Texts

# Shares of the rows that hold any text
_RARE = 0.01  # A marker in fewer is chance.
_SOME = 0.1
_MOST = 0.5
_NEARLY_ALL = 0.8  # Any text may end in a number, so that takes more.

_SENTENCE_BREAK = re.compile(r"[.!?。]\s+(?=\S)|\n(?=\s*\w)")
_TAIL = 300  # Characters that hold a text's last sentence
_UNMARKED = {"letter": re.compile(r"\(?[A-J]\)?"), "number": re.compile(r"-?\$?[\d.,/]+%?")}


def choose_convention(text: Texts, references: Sequence[Texts] = ()) -> str:
    """Its name. Where systems mark their answers in different ways, it joins those with "+".
    Long texts that hold no answers get exact matching."""
    texts, numbers = distinct_texts(text)
    counts = np.bincount(numbers, minlength=len(texts)).tolist()
    left = [(text, count) for text, count in zip(texts, counts, strict=True) if text.strip()]
    total = sum(count for _, count in left)
    if not total:
        return "whole"

    def share(rows: list[tuple[str, int]]) -> float:
        return sum(count for _, count in rows) / total

    names = []
    for name, find in MARKED.items():
        rest = [row for row in left if not find(row[0])]
        if share(left) - share(rest) >= _RARE:
            names.append(name)
            left = rest
    if share(left) <= _MOST:
        if share([row for row in left if bare(row[0])]) >= _RARE:
            names.append("bare")
        return "+".join(names)
    if share([row for row in left if is_short(row[0])]) >= _MOST * share(left):
        return "+".join([*names, "whole"])
    wanted = [line.strip() for line in references[0].strings()] if references else []
    if set(wanted) & {text.strip() for text, _ in left if not is_short(text)}:
        return EXACT  # The long texts are the answers themselves.
    for name, form in _UNMARKED.items():
        if _fits(name, form, wanted, [text for text, _ in left]):
            return "+".join([*names, name])
    return "+".join(names) if 1 - share(left) >= _SOME else EXACT


def are_answers(references: Sequence[str]) -> bool:
    """Whether nearly all are short, or mark an answer."""
    return _mean([is_short(_answer_in(line)) for line in references]) >= _NEARLY_ALL


def _fits(name: str, form: re.Pattern[str], references: list[str], texts: list[str]) -> bool:
    """By the form of the references' answers, if they have any; or else by how the texts end."""
    answers = list(filter(is_short, filter(None, map(_answer_in, references))))
    if len(answers) > _MOST * len(references):
        return _mean([bool(form.fullmatch(answer)) for answer in answers]) > _MOST
    ends = (_SENTENCE_BREAK.split(text.rstrip()[-_TAIL:])[-1] for text in texts)
    return _mean([bool(CONVENTIONS[name](end)) for end in ends]) >= _NEARLY_ALL


def _answer_in(reference: str) -> str:
    return first_found(MARKED.values(), reference) or reference


def _mean(flags: list[bool]) -> float:
    return sum(flags) / max(1, len(flags))
