"""Relative margin (Eidelman et al. 2013): MIRA's step, then one that bounds the scores' spread."""

import numpy as np

from rerank.settings import Plan
from rerank.training.margin import Limits, MarginLearner
from rerank.training.problem import Method, Problem


def learner(problem: Problem, start: np.ndarray, settings: Plan) -> MarginLearner:
    cap = 1 / settings.penalty if settings.penalty else np.inf
    return MarginLearner(problem, start, Limits(cap, settings.spread_rate or cap, settings.spread))


METHOD = Method.online(learner, epochs=20, penalty=100, penalties=(1000, 300, 100, 30))
