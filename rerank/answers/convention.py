"""The way in which rows give their answers. The patterns load only when one is needed."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import numpy as np

from rerank.answers.answers import Answers
from rerank.data import Lists, Texts
from rerank.errors import RerankError, option
from rerank.runtime.registry import load_python, python_name
from rerank.settings import FeatureSettings

if TYPE_CHECKING:
    from rerank.answers.extraction import Extractor

log = logging.getLogger("rerank")

AUTO, EXACT, WHOLE = "auto", "none", "whole"


@dataclass(frozen=True)
class Convention:
    name: str  # All that a model saves: "boxed", "json+boxed", "regex:PATTERN" or "python:NAME"
    function: Callable[[str], Any] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, settings: FeatureSettings) -> "Convention":
        """Unlike a saved name, what the user names may load their code."""
        given: Any = settings.answer or AUTO
        if settings.lowercase is False and given not in (AUTO, EXACT):
            cause = f"{option('answer')} ignores case"
            raise RerankError(f"{cause}, so {option('lowercase', False)} cannot go with it")
        if callable(given):
            return cls(f"python:{python_name(given)}", given)
        if not isinstance(given, str):
            raise RerankError("answer: give a name or a function")
        if given.startswith("python:"):
            function = load_python(given.removeprefix("python:"))
            return cls(f"python:{given.rpartition(':')[2]}", function)
        if given not in (AUTO, EXACT):
            _extractor(given)  # A mistake is refused before any work.
        return cls(EXACT if settings.lowercase is False else given)

    @classmethod
    def saved_in(cls, names: Iterable[str]) -> "Convention | None":
        """That of the first of some metrics' signatures or features' labels to have one."""
        for name in names:
            if found := re.search(r"\|answer:([^|;]+)", name):
                return cls(unquote(found[1]))
            if found := re.search(r",answer=([^,]+)", name):
                return cls(unquote(unquote(found[1])))  # A label escapes it once more.
        return None

    @classmethod
    def chosen_for(cls, lists: Lists, references: Sequence[Texts] = ()) -> "Convention":
        """What `auto` stands for."""
        from rerank.answers.choosing import choose_convention

        if not lists.has_text:
            return cls(EXACT)
        if references:
            wanted = references[0].strings()
        else:
            wanted = [own[0] for own in lists.inputs.targets or () if own]
        finished = np.flatnonzero(~cut_off(lists))
        text = lists.text.take(finished) if 0 < len(finished) < lists.rows else lists.text
        return cls(choose_convention(text, wanted))

    def settled(self, lists: Lists, references: Sequence[Texts]) -> "Convention":
        """For a metric. `auto` follows the lists' vote, or else chooses and says what it took."""
        if self.name != AUTO:
            return self
        if voted := self.saved_in(lists.layout):
            return voted
        chosen = self.chosen_for(lists, references)
        if chosen.extracts:
            log.info("%s", chosen.tally(chosen.answers(lists).given.sum(), lists.rows))
        return chosen

    @property
    def saved(self) -> str:
        """The name, fit to stand in a signature or among a feature's options."""
        return quote(self.name, safe="+:")

    @property
    def extracts(self) -> bool:
        """Whether an answer is a part of its row."""
        return self.name not in (EXACT, WHOLE)

    @cached_property
    def extractor(self) -> "Extractor":
        if not self.function:
            return _extractor(self.name)
        from rerank.answers.extraction import Extractor

        return Extractor(self.name, self.function)

    def abstainers(self, lists: Lists) -> np.ndarray:
        """The rows that were cut off. Where all of a list's bare answers were, the limit was meant
        to end them, as with one token for a choice's letter."""
        rows = cut_off(lists)
        if self.name == WHOLE:
            return rows & ~np.logical_and.reduceat(rows, lists.offsets[:-1]).repeat(lists.sizes)
        return rows & self.extracts

    def answers(self, lists: Lists) -> Answers:
        return self.extractor.answers(lists.text).without(self.abstainers(lists))

    def tally(self, given: int, rows: int) -> str:
        return f"{option('answer', self.name)} finds an answer in {given:,} of {rows:,} rows"


def cut_off(lists: Lists) -> np.ndarray:
    return lists.extras.get("cut_off", np.zeros(lists.rows)) != 0


@lru_cache(maxsize=4)
def _extractor(name: str) -> "Extractor":
    """Shared, so that the metric and the features read each text once."""
    from rerank.answers.extraction import Extractor

    return Extractor(name)
