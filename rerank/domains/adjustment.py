"""Training something on top of finished weights, by expected gain."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rerank.settings import Plan, Settings
from rerank.training.batches import whole_batches
from rerank.training.methods import expected_gain
from rerank.training.problem import Problem, Step


class Adjustment(nn.Module):
    """Scores are `sharpness × (base score + change)`. A subclass gives the change, and its
    parameters are penalised towards zero."""

    def __init__(self, problem: Problem, base: np.ndarray, settings: Settings) -> None:
        super().__init__()
        self.problem, self.settings = problem, settings
        scores = problem.scores(Step(base))
        self.unit = problem.spread(Step(base)) or 1.0  # Changes are in these units.
        self.batches = whole_batches(problem, settings)
        self.device = self.batches[0].device
        self.base_scores = [
            batch.padded((scores / self.unit).astype(np.float32)) for batch in self.batches
        ]
        self.log_sharpness = nn.Parameter(torch.zeros(()))

    def changes(self) -> Sequence[Tensor]:
        """One [lists, rows] for each batch."""
        raise NotImplementedError

    def scores(self) -> list[Tensor]:
        pairs = zip(self.base_scores, self.changes(), strict=True)
        return [self.log_sharpness.exp() * (base + change) for base, change in pairs]

    def fit(self, penalty: float) -> None:
        self.to(self.device)
        plan = Plan.of(self.settings, expected_gain.METHOD.epochs, penalty)
        batches = self.problem.parts.map(lambda _: self.batches)
        stages = expected_gain.anneal(
            lambda _: self.scores(), list(self.parameters()), self.problem, batches, plan
        )
        deque(stages, maxlen=0)
