"""Pairwise ranking optimisation (Hopkins and May 2011): logistic regression on sampled pairs."""

from collections.abc import Iterator

import numpy as np

from rerank.losses import likelihood_loss
from rerank.settings import Plan
from rerank.training.pairs import sample_pairs
from rerank.training.problem import Method, Problem, Step
from rerank.training.trainable import with_gaussian_prior

_PAIRS_PER_LIST = 50


def steps(problem: Problem, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    pairs = sample_pairs(problem, _PAIRS_PER_LIST, np.random.default_rng(settings.seed))
    rows = pairs[pairs >= 0]
    if len(rows):
        # A pair is a list of two rows, and its logistic loss is the first row's likelihood.
        paired = problem.regroup(rows, np.arange(0, len(rows) + 1, 2))
        better = np.tile(np.array([1, 0], np.float32), len(rows) // 2)
        yield from with_gaussian_prior(paired, start, settings, likelihood_loss, better)


METHOD = Method(steps, epochs=3, penalty=10, penalties=(1000, 100, 10), network_penalties=(100, 10))
