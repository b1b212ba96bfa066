"""The share of rows whose answer equals a reference's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import unquote

import numpy as np

from rerank.answers import AUTO, EXACT, Answers, Convention
from rerank.data import Lists, Texts, owners
from rerank.metrics.base import References, TextMetric, lines_for
from rerank.metrics.normalisation import Normalisation
from rerank.metrics.pairs import Pairs
from rerank.metrics.tokenize import without_markup
from rerank.metrics.words import hash_sentences
from rerank.settings import MetricSettings


def percent(totals: Any, softness: float, width: int) -> Any:
    return 100 * totals[0] / (totals[1] + (totals[1] == 0))


def row_answers(lists: Lists, convention: Convention, normalisation: Normalisation) -> Answers:
    """As accuracy and the vote compare them."""
    if convention.name == EXACT:
        return Answers(lists.text, _word_hashes(normalisation(lists.text)))
    return _normalised(convention.answers(lists), normalisation)


def _normalised(answers: Answers, normalisation: Normalisation) -> Answers:
    """A tokeniser that the user chose takes the place of the canonical forms."""
    if not normalisation.tokenizers:
        return answers
    return replace(answers, hashes=_word_hashes(normalisation(answers.texts)))


def _word_hashes(text: Texts) -> np.ndarray:
    return hash_sentences(text.data, text.offsets)


@dataclass(frozen=True)
class Accuracy(TextMetric):
    convention: Convention = Convention(EXACT)  # noqa: RUF009 (It is frozen.)

    name, width, size_column = "accuracy", 2, 1
    options = (*TextMetric.options, "answer")
    utility, compares_words = "exact", False
    formula = staticmethod(percent)

    @classmethod
    def of(cls, settings: MetricSettings, depth: int, known: Mapping[str, str]) -> Self:
        convention = Convention.of(settings)
        if convention.name == AUTO and "answer" in known:
            convention = Convention(unquote(known["answer"]))
        elif known and settings.answer is None:
            convention = Convention(EXACT)
        return replace(super().of(settings, depth, known), convention=convention)

    def settled(self, lists: Lists, references: References) -> "Accuracy":
        return replace(self, convention=self.convention.settled(self._clean(lists), references))

    def statistics(self, lists: Lists, references: References) -> np.ndarray:
        if self.convention.name == AUTO:
            return self.settled(lists, references).statistics(lists, references)
        if self.convention.name == EXACT:
            return super().statistics(lists, references)
        rows = row_answers(self._clean(lists), self.convention, self.normalisation)
        lines = without_markup(lines_for(lists.ids, references), self.remove)
        pairs = Pairs(rows.texts, lists.offsets, lines, len(references)).filled()
        hits = np.zeros(lists.rows, bool)
        for wanted in self.convention.extractor.of_references(pairs.references):
            hits |= _hits(rows.hashes, _normalised(wanted, self.normalisation).hashes, pairs)
        # A row that holds no answer is right if it is the reference, which may be blank.
        are_same = _hits(_word_hashes(lists.text), _word_hashes(pairs.references), pairs)
        return _counted(np.where(rows.given, hits, are_same & ~self.convention.abstainers(lists)))

    def compare(self, pairs: Pairs) -> np.ndarray:
        """Exact matching, but for white space at the ends."""
        return _counted(
            _hits(self._hashes(pairs.text), self._hashes(pairs.filled().references), pairs)
        )

    def _hashes(self, text: Texts) -> np.ndarray:
        if self.normalisation.tokenizers:  # They leave spaces where they took marks out.
            return _word_hashes(text)
        return Texts.of(map(str.strip, text.strings())).hashes()

    def _clean(self, lists: Lists) -> Lists:
        return replace(lists, text=without_markup(lists.text, self.remove))

    def _options(self, references: int) -> str:
        answer = "" if self.convention.name == EXACT else f"|answer:{self.convention.saved}"
        return super()._options(references) + answer


def _hits(rows: np.ndarray, references: np.ndarray, pairs: Pairs) -> np.ndarray:
    """Whether each row's hash is among those of its list's references."""
    return (rows[:, None] == references.reshape(-1, pairs.count)[owners(pairs.offsets)]).any(axis=1)


def _counted(hits: np.ndarray) -> np.ndarray:
    return np.column_stack([hits, np.ones(len(hits))]).astype(np.float32)
