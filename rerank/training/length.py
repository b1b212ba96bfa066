"""Correcting the output's length.

A sentence's gain cannot know whether the corpus as a whole runs short, so methods that judge
sentences one by one miss the best length. One exact line search finds it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rerank.training.line_search import Direction, best_point, corners_along
from rerank.training.problem import Corpus, Problem, Step

_SAMPLE_ROWS = 50_000


def length_vector(corpus: Corpus) -> np.ndarray:
    """The unit vector of dense weights that best predicts length; for Moses, the word penalty."""
    if (column := corpus.metric.length_column) is None:
        return np.zeros(corpus.width)

    def changes(part: Problem, rows: np.ndarray, lists: np.ndarray) -> np.ndarray:
        firsts, lengths = part.offsets[lists], part.statistics[:, column]
        return np.column_stack(
            [part.dense[rows] - part.dense[firsts], lengths[rows] - lengths[firsts]]
        )

    sample = corpus.parts.sampled(changes, _SAMPLE_ROWS).astype(np.float64)
    # The normal equations are the smaller system, unless there are few rows.
    products = sample[:, :-1].T @ sample if len(sample) > corpus.width else sample
    vector = np.linalg.lstsq(products[:, :-1], products[:, -1], rcond=1e-9)[0]
    return vector / (np.linalg.norm(vector) or 1)


def length_corrector(corpus: Corpus) -> Callable[[Step], Step]:
    """A function that moves a step to its best length."""
    vector = length_vector(corpus)
    parts = corpus.parts.map(lambda part: (part, Direction.of(part, vector)))

    def corrected(step: Step) -> Step:
        corners = parts.gathered(lambda own: corners_along(own[0], own[0].scores(step), own[1]))
        weights = step.weights.copy()
        weights[: corpus.width] += best_point(corpus.metric, corners)[0] * vector
        return replace(step, weights=weights)

    return corrected
