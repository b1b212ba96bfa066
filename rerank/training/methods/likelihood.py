"""Conditional likelihood with latent derivations and a Gaussian prior (Blunsom et al. 2008).

Lists seldom hold the reference, so the target is each list's best text, or all that tie for it.
Rows with one text have one gain, so all its derivations are summed. A list counts in proportion to
how far its best row stands above its average one. The penalty is 1 / σ².
"""

from collections.abc import Iterator

import numpy as np

from rerank.losses import likelihood_loss
from rerank.ragged import first_equal, owners
from rerank.settings import Plan
from rerank.training.problem import Method, Problem, Step
from rerank.training.trainable import with_gaussian_prior


def steps(problem: Problem, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    best = np.maximum.reduceat(problem.gains, problem.offsets[:-1])
    targets = problem.gains == best[owners(problem.offsets)]
    if settings.derivations == "single":  # The decoder's favourite derivation of each text
        firsts = first_equal(problem.judged.strings[problem.rows], problem.offsets)
        targets &= firsts == np.arange(len(targets))
    stakes = best.clip(min=0) / (best.mean() or 1)  # Gains are centred on each list's mean.
    gains = targets.astype(np.float32)
    yield from with_gaussian_prior(problem, start, settings, likelihood_loss, gains, stakes)


METHOD = Method(steps, epochs=3, penalty=1, penalties=(30, 10, 3, 1), network_penalties=(10, 1))
