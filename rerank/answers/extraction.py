"""A convention, and the answers that it finds in a column of texts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from rerank.answers.canonical import canonical
from rerank.answers.conventions import CONVENTIONS, MARKED, is_short
from rerank.answers.thinking import without_thinking
from rerank.data import Texts, first_equal
from rerank.errors import RerankError, listed, option, quoted
from rerank.runtime.hashing import number_keys
from rerank.runtime.registry import load_python, python_name

AUTO, EXACT = "auto", "none"
Finder = Callable[[str], str]

_PATTERN_SECONDS = 0.5  # For one text


@dataclass(frozen=True)
class Answers:
    texts: Texts  # [rows], as written; "" where a row abstains
    hashes: np.ndarray  # int64 [rows], equal for equal answers; 0 where a row abstains
    is_extracted: bool = False  # Whether they are parts of the rows' texts

    @property
    def given(self) -> np.ndarray:
        return self.hashes != 0

    def groups(self, offsets: np.ndarray) -> np.ndarray:
        """For each row, its list's first with an equal answer. A row that abstains is alone."""
        return np.where(self.given, first_equal(self.hashes, offsets), np.arange(len(self.hashes)))

    def without(self, rows: np.ndarray) -> "Answers":
        """With the rows of a mask abstaining."""
        starts = self.texts.offsets[:-1]
        stops = np.where(rows, starts, self.texts.offsets[1:] - 1)
        texts = Texts.from_spans(self.texts.data, starts, stops)
        return Answers(texts, np.where(rows, 0, self.hashes), self.is_extracted)


@dataclass(frozen=True)
class Convention:
    """How answers are found. `name` is all that a model saves."""

    name: str  # Such as "boxed", "json+boxed", "regex:PATTERN" or "python:NAME"
    function: Callable[[str], Any] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, given: Any) -> "Convention":
        """From what the user names or passes. Unlike a saved name, that may load their code."""
        if callable(given):
            return cls(f"python:{python_name(given)}", given)
        if given.startswith("python:"):
            function = load_python(given.removeprefix("python:"))
            return cls(f"python:{given.rpartition(':')[2]}", function)
        convention = cls(given)
        if given not in (AUTO, EXACT):
            convention.finders  # noqa: B018 (A mistake is refused before any work.)
        return convention

    @property
    def is_users(self) -> bool:
        return self.name.startswith(("regex:", "python:"))

    @cached_property
    def finders(self) -> list[Finder]:
        """A row's answer is the first that any of these finds."""
        kind, _, argument = self.name.partition(":")
        if kind == "regex" and argument:
            return [_pattern_finder(argument)]
        if kind == "python":
            if not self.function:
                advice = f"name it, as in {option('answer', 'python:FILE.py:' + argument)}"
                raise RerankError(
                    f"the answers need a function of yours, and a saved name runs no code; {advice}"
                )
            return [partial(_called, self.function, self.name)]
        if not CONVENTIONS.keys() >= set(self.name.split("+")):
            forms = listed([AUTO, EXACT, *CONVENTIONS, "regex:PATTERN", "python:FILE:NAME"], 30)
            raise RerankError(f"answer: choose from {forms}; not {quoted(self.name)}")
        return [CONVENTIONS[name] for name in self.name.split("+")]

    def answers(self, text: Texts) -> Answers:
        return _answers(text, partial(first_found, self.finders), self.name != "whole")

    def reference_hashes(self, references: Texts) -> np.ndarray:
        """[references, 2]: of the answer that each marks in any way, and of each as it stands."""
        found = _answers(references, self._in_reference, True)
        return np.column_stack([found.hashes, Convention("whole").answers(references).hashes])

    def _in_reference(self, reference: str) -> str:
        if not self.is_users:
            # The last number of 2\sqrt{3} is not its answer.
            own = () if is_short(reference) else self.finders
            return first_found([*MARKED.values(), *own], reference)
        try:
            return first_found([*self.finders, *MARKED.values()], reference)
        except RerankError:
            if self.function and is_short(reference):  # It need not expect a bare answer.
                return ""
            raise


def first_found(finders: Iterable[Finder], text: str) -> str:
    for find in finders:
        if answer := find(text):
            return answer
    return ""


def distinct_texts(text: Texts) -> tuple[list[str], np.ndarray]:
    """Without their thinking; and the number of each row's."""
    numbers, firsts = number_keys(text.hashes())
    return without_thinking(text.take(firsts)).strings(), numbers


def _answers(text: Texts, find: Finder, is_extracted: bool) -> Answers:
    texts, numbers = distinct_texts(text)
    found = Texts.of(map(find, texts))
    spellings, firsts = number_keys(found.hashes())
    forms = Texts.of(map(canonical, found.take(firsts).strings()))
    is_empty = (np.diff(forms.offsets) == 1)[spellings[numbers]]
    answers = Answers(found.take(numbers), forms.hashes()[spellings[numbers]], is_extracted)
    return answers.without(is_empty)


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
