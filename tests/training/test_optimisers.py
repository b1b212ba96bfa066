from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from helpers import TOY_FEATURES, TOY_WEIGHTS, made_up, scaled
from rerank import Lists
from rerank.training.optimisers.lbfgs import minimise
from rerank.training.optimisers.line_search import Direction, line_search


def test_worked_example():
    given = Lists.from_candidates([["a b c x", "a b c d", "a x y z"]], [TOY_FEATURES])
    lists = replace(scaled(given, [["a b c d"]]), dense=TOY_FEATURES)
    direction = Direction.of(lists, np.array([0.0, 1]))
    assert line_search(lists, TOY_FEATURES @ TOY_WEIGHTS, direction) == pytest.approx((0.6, 100))


@pytest.mark.parametrize("seed", range(40))
def test_line_search_equals_brute_force(seed):
    random = np.random.default_rng(seed)
    lists = scaled(*made_up(seed, lists=5, rows=(1, 9)))
    # Small whole numbers give parallel lines, equal lines and shared corners.
    lines = random.integers(-3, 4, lists.dense.shape) if seed % 2 else lists.dense
    lists = replace(lists, dense=lines.astype(np.float32))
    scores, direction = lists.dense[:, 0].astype(float), Direction.of(lists, np.eye(3)[1])
    slopes = direction.slopes.astype(float)

    def score_at(x):
        return lists.score(scores + x * slopes)

    crossings = [
        (scores[i] - scores[j]) / (slopes[j] - slopes[i])
        for start, stop in zip(lists.offsets, lists.offsets[1:], strict=False)
        for i, j in combinations(range(start, stop), 2)
        if slopes[i] != slopes[j]
    ]
    edges = np.unique(np.clip([-1e3, *crossings, 1e3], -1e3, 1e3))
    x, score = line_search(lists, scores, direction)
    assert score == pytest.approx(max(map(score_at, (edges[1:] + edges[:-1]) / 2)))
    assert score_at(x) == pytest.approx(score)


def test_lbfgs_solves_rosenbrock():
    def function(point):
        x, y = point
        gradient = [-2 * (1 - x) - 400 * x * (y - x**2), 200 * (y - x**2)]
        return (1 - x) ** 2 + 100 * (y - x**2) ** 2, np.array(gradient)

    point, _ = minimise(function, np.array([-1.2, 1]), steps=2000, tolerance=1e-14)
    assert point.tolist() == pytest.approx([1, 1], abs=1e-4)
