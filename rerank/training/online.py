"""What the online methods share: a learner that takes lists a few at a time, and epochs."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from rerank.settings import Plan
from rerank.training.problem import Problem, Step


class Learner(Protocol):
    def learn(self, problem: Problem, random: np.random.Generator) -> dict[str, float]:
        """Pass once over the lists, in a random order. Returns notes for the history."""

    def step(self, **notes: float) -> Step:
        """The model so far."""


LearnerType = Callable[[Problem, np.ndarray, Plan], Learner]


def in_epochs(make: LearnerType) -> Callable[[Problem, np.ndarray, Plan], Iterator[Step]]:
    def steps(problem: Problem, start: np.ndarray, settings: Plan) -> Iterator[Step]:
        learner, random = make(problem, start, settings), np.random.default_rng(settings.seed)
        for _ in range(settings.epochs):
            yield learner.step(**learner.learn(problem, random))

    return steps
