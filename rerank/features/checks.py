"""Signs that an agreement which the user asked for cannot mean what they think."""

import logging
from dataclasses import dataclass, field

import numpy as np

from rerank.data import Lists, first_equal
from rerank.errors import RerankError, option, quoted
from rerank.features.agreement import as_compared, column_of
from rerank.features.spec import FeatureSpec
from rerank.metrics.suggestion import are_answers
from rerank.metrics.words import hash_sentences
from rerank.settings import FeatureSettings

log = logging.getLogger("rerank")

_FEWEST_LISTS = 3  # One or two may well be split.


def require_positive_weights(lists: Lists, spec: FeatureSpec) -> None:
    if (score := spec.options.get("weight")) and column_of(lists, score).min(initial=0) < 0:
        cause = f"{score} is negative for some rows, whose votes would count against their answers"
        raise RerankError(f"feature {quoted(spec.name)}: {cause}; use softmax={score}")


@dataclass
class Turnout:
    """Whether a vote has had anything to count, over all the blocks of an input."""

    is_sound: bool = False
    split: set[int] = field(default_factory=set)  # Some lists of several rows, none of them equal

    def add(self, lists: Lists, vote: FeatureSpec) -> None:
        if self.is_sound:
            return
        text = as_compared(lists, vote).text
        hashes = hash_sentences(text.data, text.offsets)
        repeats = (first_equal(hashes, lists.offsets) != np.arange(lists.rows)) & (hashes != 0)
        if repeats.any() or are_answers(text):  # Short answers that all differ are a split vote.
            self.is_sound = True
        else:
            self.split.update(lists.ids[lists.sizes > 1][:_FEWEST_LISTS].tolist())

    def require_agreement(self, settings: FeatureSettings) -> None:
        """Once the whole input has been added. A key that the user named is obeyed."""
        if self.is_sound or len(self.split) < _FEWEST_LISTS:
            return
        cause = "no two rows of any list agree, so the vote decides nothing"
        if any(column.startswith(("text=", "candidates=")) for column in settings.columns):
            log.warning("%s", cause)
            return
        answers, mbr = option("columns", "candidates=KEY"), option("feature", "mbr")
        raise RerankError(f"{cause}; name the final answers with {answers}, or use {mbr}")
