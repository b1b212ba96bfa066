"""The answers that a convention finds in a column of texts."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from rerank.answers.answers import Answers
from rerank.answers.canonical import canonical
from rerank.answers.convention import AUTO, EXACT, WHOLE
from rerank.answers.markers import CONVENTIONS, MARKED, is_short, whole
from rerank.answers.thinking import without_thinking
from rerank.data import Texts
from rerank.errors import RerankError, listed, option, quoted
from rerank.runtime.hashing import number_keys

Finder = Callable[[str], str]

_PATTERN_SECONDS = 0.5  # For one text
_MOST_REMEMBERED = 200_000  # Texts, so that a stream's memory stays bounded


class Extractor:
    def __init__(self, name: str, function: Callable[[str], Any] | None = None) -> None:
        self.name, self.function = name, function
        self.finders = _finders(name, function)
        self.known: dict[int, str] = {}  # By a text's hash, since subsets of the lists return often

    def answers(self, text: Texts) -> Answers:
        if self.name == WHOLE:  # Nothing is worth remembering.
            return _answers(text, whole, is_extracted=False)
        hashes = text.hashes()
        numbers, firsts = number_keys(hashes)
        keys = hashes[firsts].tolist()
        if len(self.known) > _MOST_REMEMBERED + len(keys):
            self.known = {}
        known = self.known  # Another thread may replace it.
        new = firsts[~np.fromiter(map(known.__contains__, keys), bool, len(keys))]
        found = map(partial(first_found, self.finders), without_thinking(text.take(new)).strings())
        known.update(zip(hashes[new].tolist(), list(found), strict=True))
        return _compared(Texts.of(map(known.__getitem__, keys)), numbers, is_extracted=True)

    def of_references(self, references: Texts) -> list[Answers]:
        """The answer that each marks in any way, and each as it stands."""
        return [_answers(references, find, True) for find in (self._in_reference, whole)]

    def _in_reference(self, reference: str) -> str:
        if not self.name.startswith(("regex:", "python:")):
            # The last number of 2\sqrt{3} is not its answer.
            own = () if is_short(reference) else self.finders
            return first_found([*MARKED.values(), *own], reference)
        try:
            return first_found([*self.finders, *MARKED.values()], reference)
        except RerankError:
            if not self.function:
                raise
            return first_found(MARKED.values(), reference)  # It was written for the rows.


def first_found(finders: Iterable[Finder], text: str) -> str:
    for find in finders:
        if answer := find(text):
            return answer
    return ""


def _answers(text: Texts, find: Finder, is_extracted: bool) -> Answers:
    numbers, firsts = number_keys(text.hashes())
    found = Texts.of(map(find, without_thinking(text.take(firsts)).strings()))
    return _compared(found, numbers, is_extracted)


def _compared(found: Texts, numbers: np.ndarray, is_extracted: bool) -> Answers:
    """From the answer of each distinct text, and the number of each row's text."""
    spellings, firsts = number_keys(found.hashes())
    forms, rows = Texts.of(map(canonical, found.take(firsts).strings())), spellings[numbers]
    answers = Answers(found.take(numbers), forms.hashes()[rows], is_extracted)
    return answers.without(np.diff(forms.offsets)[rows] == 1)


def _finders(name: str, function: Callable[[str], Any] | None) -> list[Finder]:
    """A row's answer is the first that any of these finds."""
    kind, _, argument = name.partition(":")
    if function:
        return [partial(_called, function, name)]
    if kind == "python":
        advice = f"name it, as in {option('answer', 'python:FILE.py:' + argument)}"
        raise RerankError(f"the model finds answers by your function, and runs no code; {advice}")
    if kind == "regex" and argument:
        return [_pattern_finder(argument)]
    if not CONVENTIONS.keys() >= set(name.split("+")):
        forms = listed([AUTO, EXACT, *CONVENTIONS, "regex:PATTERN", "python:FILE:NAME"], 30)
        raise RerankError(f"answer: choose from {forms}; not {quoted(name)}")
    return [CONVENTIONS[part] for part in name.split("+")]


def _pattern_finder(pattern: str) -> Finder:
    """The last match's first group that took part, or else the whole match."""
    import regex  # Unlike `re`, it can stop at a deadline, in any thread.

    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise RerankError(f"answer: {quoted(pattern)} is no regular expression: {error}") from None

    def find(text: str) -> str:
        try:
            matches = compiled.findall(text, timeout=_PATTERN_SECONDS)
        except (TimeoutError, MemoryError):
            cause = f"the pattern {quoted(pattern)} takes too long on {quoted(text)}"
            raise RerankError(f"answer: {cause}; simplify its repetitions") from None
        last = matches[-1] if matches else ""
        return (last if isinstance(last, str) else next(filter(None, last), "")).strip()

    return find


def _called(function: Callable[[str], Any], name: str, text: str) -> str:
    try:
        answer = function(text)
    except Exception as error:  # The user's code may raise anything.
        raise RerankError(f"answer: {name} failed on {quoted(text)}: {error!r}") from error
    return "" if answer is None else str(answer).strip()
