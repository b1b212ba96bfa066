"""What is done to texts before they are compared, by a metric, the vote or MBR alike."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from rerank.data import Selection, Texts, members
from rerank.errors import RerankError, option
from rerank.metrics.scripts import script_tokenizers
from rerank.metrics.tokenize import tokenized
from rerank.settings import FeatureSettings

_ANSWERS = {"yes": True, "no": False}


@dataclass(frozen=True)
class Normalisation:
    """Each field is a setting and an option of a feature, of the same name. None leaves it open."""

    lowercase: bool | None = None
    normalise: bool | None = None  # Without case or punctuation
    tokenize: str | None = None
    stem: bool | None = None

    @classmethod
    def of(cls, settings: FeatureSettings) -> "Normalisation":
        if settings.normalise and (settings.tokenize or settings.lowercase is False):
            raise RerankError(f"{option('normalise')} sets the tokeniser and the case itself")
        given = cls(**{field.name: getattr(settings, field.name) for field in fields(cls)})
        return replace(given, normalise=settings.normalise or None)

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> "Normalisation":
        """From those of a feature's options that are ours."""
        names = (field.name for field in fields(cls) if field.name in options)
        values: dict[str, Any] = {n: _ANSWERS.get(options[n], options[n]) for n in names}
        return cls(**values)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def options(self) -> dict[str, str]:
        """As a feature spells them."""
        spellings = {value: spelling for spelling, value in _ANSWERS.items()}
        return {name: spellings.get(value, value) for name, value in self.given.items()}

    def over(self, usual: "Normalisation") -> "Normalisation":
        """With `usual` for what is open."""
        return replace(usual, **self.given)

    @property
    def tokenizers(self) -> list[str]:
        """In the order in which they run."""
        names = ["jiwer"] if self.normalise else []
        return names if self.tokenize in (None, "none") else [*names, str(self.tokenize)]

    def __call__(self, text: Texts) -> Texts:
        steps = [*self.tokenizers, "stem"] if self.stem else self.tokenizers
        return tokenized(text, "+".join(steps) or "none", bool(self.lowercase or self.normalise))

    def by_script(self, text: Texts, offsets: np.ndarray) -> Texts:
        """The same, but a list in a script without spaces gets a tokeniser for that script. Each
        list decides for itself, so its result does not depend on what is read with it."""
        names, parts, rows = script_tokenizers(text, offsets), [], []
        if (names == "").all():
            return self(text)
        for name in np.unique(names).tolist():
            rows.append(members(offsets, np.flatnonzero(names == name)))
            parts.append(replace(self, tokenize=name or self.tokenize)(text.take(rows[-1])))
        order = np.argsort(np.concatenate(rows))
        return Texts.gather(parts, Selection(list(map(len, parts)), order))
