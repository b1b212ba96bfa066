"""Pairwise ranking optimisation (Hopkins and May 2011): logistic regression on sampled pairs."""

from collections.abc import Iterator

import numpy as np

from rerank.losses import likelihood_loss
from rerank.settings import Plan
from rerank.training.batches import with_gains
from rerank.training.pairs import sample_pairs
from rerank.training.problem import Corpus, Method, Problem, Step
from rerank.training.trainable import with_gaussian_prior

_PAIRS_PER_LIST = 50
_FIRST_WINS = np.array([1, 0], np.float32)


def steps(problem: Corpus, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    def paired(part: Problem) -> Problem:
        pairs = sample_pairs(part, _PAIRS_PER_LIST, np.random.default_rng(settings.seed))
        rows = pairs[pairs >= 0]
        return part.regroup(rows, np.arange(0, len(rows) + 1, 2))

    # A pair is a list of two rows, and its logistic loss is the first row's likelihood.
    if len(pairs := problem.map(paired)):
        batches = with_gains(pairs, settings, lambda part: np.tile(_FIRST_WINS, len(part)))
        yield from with_gaussian_prior(pairs, start, settings, likelihood_loss, batches)


METHOD = Method(steps, epochs=3, penalty=10, penalties=(1000, 100, 10), network_penalties=(100, 10))
