"""The linear model that best imitates an MLP."""

import numpy as np

from rerank.ragged import argmax
from rerank.settings import Plan, Settings
from rerank.training.length import length_direction, with_best_length
from rerank.training.problem import Problem, Step


def distilled(problem: Problem, teacher: Step, settings: Settings) -> np.ndarray:
    """Maximise the likelihood of the rows that the MLP picks, then correct the length."""
    from rerank.losses import likelihood_loss
    from rerank.training.trainable import with_gaussian_prior

    picked = np.zeros(len(problem.dense), np.float32)
    picked[argmax(problem.scores(teacher), problem.offsets)] = 1
    linear, plan = problem.without_network(), Plan.of(settings, epochs=2, penalty=0.01)
    *_, step = with_gaussian_prior(linear, teacher.weights, plan, likelihood_loss, picked)
    return with_best_length(linear, step, length_direction(linear)).weights
