"""Signs that an agreement which the user asked for cannot mean what they think."""

import logging
from dataclasses import dataclass, field

import numpy as np

from rerank.answers import Answers
from rerank.data import Lists
from rerank.errors import RerankError, option, quoted
from rerank.features.agreement import column_of
from rerank.features.spec import FeatureSpec
from rerank.metrics.suggestion import are_answers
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

    def add(self, lists: Lists, answers: Answers) -> None:
        if self.is_sound:
            return
        repeats = answers.groups(lists.offsets) != np.arange(lists.rows)
        # Short answers that all differ are a split vote.
        is_split = answers.given.any() if answers.is_extracted else are_answers(answers.texts)
        if repeats.any() or is_split:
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
        answers = f"{option('answer')} or {option('columns', 'candidates=KEY')}"
        advice = (
            f"say where the final answers are with {answers}, or use {option('feature', 'mbr')}"
        )
        raise RerankError(f"{cause}; {advice}")
