"""k-best batch MIRA (Cherry and Foster 2012). The cap C on a step is 1 / penalty."""

import numpy as np

from rerank.settings import Plan
from rerank.training.margin import Limits, MarginLearner
from rerank.training.problem import Method, Problem


def learner(problem: Problem, start: np.ndarray, settings: Plan) -> MarginLearner:
    return MarginLearner(
        problem, start, Limits(1 / settings.penalty if settings.penalty else np.inf)
    )


METHOD = Method.online(
    learner,
    epochs=60,
    penalty=100,
    penalties=(1000, 300, 100, 30),
    misses_length=False,  # The background is a corpus.
)
