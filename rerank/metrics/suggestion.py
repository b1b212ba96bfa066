"""The metric that lists suggest, where nobody has chosen one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rerank.data import Lists, Texts, spaced_sample
from rerank.metrics.accuracy import Accuracy
from rerank.metrics.base import BaseMetric, References
from rerank.metrics.bleu import ORDERS
from rerank.metrics.graded import Gain
from rerank.metrics.ranking import Ndcg
from rerank.metrics.scripts import unspaced_words

_SAMPLE_LINES = 1000
_LONGEST_ANSWER = 40  # Characters
_SHARE_OF_ANSWERS = 0.8  # Some answers are a formula or a phrase; few sentences are so short.


def suggested(lists: Lists, references: References, metric: Any) -> BaseMetric:
    """In place of a guessed `metric`: the rows' own gains, or accuracy for short answers."""
    if not references and "gain" in lists.extras and not metric.is_for_text:
        return Ndcg(Ndcg.usual_depth) if lists.absent_is_zero else Gain()
    if references and metric.tokenize == "auto" and are_answers(references[0]):
        return Accuracy(
            lowercase=metric.lowercase, remove=metric.remove, normalise=metric.normalise
        )
    return metric


def are_answers(lines: Sequence[str] | Texts) -> bool:
    """Whether nearly all that are not blank are too short to hold BLEU's longest n-gram."""
    chosen, _ = spaced_sample(np.array([0, len(lines)]), _SAMPLE_LINES)
    sample = [line for line in map(lines.__getitem__, chosen.tolist()) if line.strip()]
    is_short = [len(line.split()) < ORDERS and len(line) < _LONGEST_ANSWER for line in sample]
    answers = np.logical_and(is_short, unspaced_words(Texts.of(sample)) < ORDERS)
    return bool(answers.sum() >= _SHARE_OF_ANSWERS * len(sample))
