"""Minimum error rate training (Och 2003): exact line searches from several starting points."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from rerank.parallel import threaded_map
from rerank.settings import Plan, Settings
from rerank.training.length import length_vector
from rerank.training.line_search import Direction, line_search
from rerank.training.problem import Method, Problem, Step

# Starting points are climbed a few at a time. The first wave is random; each later one scatters
# around the best point so far, which finds better optima (Moore and Quirk 2008).
_WAVE = 2
_WALK = 0.3
_LEAST_GAIN = 1e-9
_FLAT = 1e-4  # Slopes this small are rounding noise between duplicated columns.


def steps(problem: Problem, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    random, varying = np.random.default_rng(settings.seed), problem.dense.any(axis=0)
    directions = search_directions(problem, settings)
    best, best_score = start, -np.inf
    for first in range(0, settings.restarts + 1, _WAVE):
        points = [best.copy() for _ in range(min(_WAVE, settings.restarts + 1 - first))]
        for number, point in enumerate(points, first):
            dense, noise = point[: problem.width], random.normal(size=problem.width) * varying
            if number >= _WAVE:
                dense += _WALK * noise * np.linalg.norm(dense) / np.sqrt(problem.width)
            elif number:
                dense[:] = noise / np.sqrt(problem.width)
        for step in threaded_map(lambda p: climb(problem, p, directions, settings.epochs), points):
            if step.notes["score"] > best_score:
                best, best_score = step.weights, step.notes["score"]
            yield step


def search_directions(problem: Problem, settings: Settings) -> list[Direction]:
    """The direction that changes length, and axes at right angles to it.

    BLEU has a ridge where the length ratio is 1. Every plain axis crosses it, so a search along
    those stalls there; these run along it.
    """
    varying = problem.dense.any(axis=0)
    length = length_vector(problem)[varying]
    # With few rows, only the directions that they span can change a score.
    is_wide = len(problem.dense) < len(length)
    span = problem.dense[:, varying].T if is_wide else np.eye(len(length))
    basis, _ = np.linalg.qr(np.column_stack([length, span]))
    random = np.random.default_rng([settings.seed, 1])
    extra = random.normal(size=(len(length), settings.random_directions)) / np.sqrt(
        len(length) or 1
    )
    vectors = np.zeros((basis.shape[1] + extra.shape[1], problem.width))
    vectors[:, varying] = np.hstack([basis, extra]).T
    directions = threaded_map(partial(Direction.of, problem), vectors)
    return [direction for direction in directions if np.abs(direction.slopes).max() > _FLAT]


def climb(
    problem: Problem, start: np.ndarray, directions: Sequence[Direction], sweeps: int
) -> Step:
    """Search each direction in turn, until a whole round of them gains nothing."""
    size = np.linalg.norm(start[: problem.width]) or 1.0
    weights = start / size
    scores = problem.scores(Step(weights))
    best, idle, searches = problem.metric.score(problem.totals(scores)), 0, 0
    while idle < len(directions) and searches < sweeps * len(directions):
        direction = directions[searches % len(directions)]
        distance, score = line_search(problem, scores, direction)
        idle, searches = idle + 1, searches + 1
        if score > best + _LEAST_GAIN:
            weights[: problem.width] += distance * direction.vector
            scores += np.multiply(direction.slopes, distance, dtype=np.float64)
            best, idle = score, 1
    return Step(weights * size, None, {"score": float(best), "searches": searches})


METHOD = Method(
    steps,
    epochs=30,
    penalty=0,
    penalties=(),
    trains_sparse=False,
    misses_length=False,
    stops_early=False,
)
