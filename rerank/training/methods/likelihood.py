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
from rerank.training.batches import with_gains
from rerank.training.problem import Corpus, Method, Problem, Step
from rerank.training.trainable import with_gaussian_prior


def steps(problem: Corpus, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    def targets(part: Problem) -> np.ndarray:
        chosen = part.gains == _best(part)[owners(part.offsets)]
        if settings.derivations == "single":  # The decoder's favourite derivation of each text
            firsts = first_equal(part.judged.strings[part.rows], part.offsets)
            chosen &= firsts == np.arange(len(chosen))
        return chosen.astype(np.float32)

    mean = problem.parts.joined(_best).mean() or 1  # Gains are centred on each list's mean.
    batches = with_gains(problem, settings, targets, lambda part: _best(part).clip(min=0) / mean)
    return with_gaussian_prior(problem, start, settings, likelihood_loss, batches)


def _best(part: Problem) -> np.ndarray:
    return np.maximum.reduceat(part.gains, part.offsets[:-1])


METHOD = Method(steps, epochs=3, penalty=1, penalties=(30, 10, 3, 1), network_penalties=(10, 1))
