"""Correcting the output's length.

A sentence's gain cannot know whether the corpus as a whole runs short, so methods that judge
sentences one by one miss the best length. One exact line search finds it.
"""

from dataclasses import replace

import numpy as np

from rerank.ragged import spaced_sample
from rerank.training.line_search import Direction, line_search
from rerank.training.problem import Problem, Step

_SAMPLE_ROWS = 50_000


def length_direction(problem: Problem) -> Direction:
    """The unit vector of dense weights that best predicts length; for Moses, the word penalty."""
    if problem.metric.length_column is None:
        return Direction.of(problem, np.zeros(problem.width))
    rows, lists = spaced_sample(problem.offsets, _SAMPLE_ROWS)
    firsts = problem.offsets[lists]
    lengths = problem.statistics[:, problem.metric.length_column]
    features = (problem.dense[rows] - problem.dense[firsts]).astype(np.float64)
    products = features.T @ (lengths[rows] - lengths[firsts])
    vector = np.linalg.lstsq(features.T @ features, products, rcond=1e-9)[0]
    return Direction.of(problem, vector / (np.linalg.norm(vector) or 1))


def with_best_length(problem: Problem, step: Step, direction: Direction) -> Step:
    distance, _ = line_search(problem, problem.scores(step), direction)
    weights = step.weights.copy()
    weights[: problem.width] += distance * direction.vector
    return replace(step, weights=weights)
