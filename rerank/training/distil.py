"""The linear model that best imitates an MLP."""

import numpy as np

from rerank.ragged import argmax
from rerank.settings import Plan, Settings
from rerank.training.length import length_corrector
from rerank.training.problem import Corpus, Problem, Step


def distilled(problem: Corpus, teacher: Step, settings: Settings) -> np.ndarray:
    """Maximise the likelihood of the rows that the MLP picks, then correct the length."""
    from rerank.losses import likelihood_loss
    from rerank.training.batches import with_gains
    from rerank.training.trainable import with_gaussian_prior

    def picked(part: Problem) -> np.ndarray:
        gains = np.zeros(len(part.dense), np.float32)
        gains[argmax(part.scores(teacher), part.offsets)] = 1
        return gains

    linear, plan = problem.without_network(), Plan.of(settings, epochs=2, penalty=0.01)
    batches = with_gains(problem, plan, picked)
    *_, step = with_gaussian_prior(linear, teacher.weights, plan, likelihood_loss, batches)
    return length_corrector(linear)(step).weights
