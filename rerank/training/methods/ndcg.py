"""Listwise training for NDCG over the rows' gains, by Adam."""

from functools import partial

import numpy as np
import torch

from rerank.losses import approx_ndcg_loss, lambda_loss
from rerank.ragged import owners
from rerank.settings import Plan
from rerank.training.batches import MiniBatches
from rerank.training.online import in_epochs
from rerank.training.problem import Method, Problem, Step
from rerank.training.trainable import Trainable

# Each loss with its rate, and a factor that brings it to the other's scale beside the penalty.
_LOSSES = {"approx": (approx_ndcg_loss, 0.02, 100), "lambda": (lambda_loss, 0.01, 1)}
_TOP_LABEL = 4


def graded_gains(problem: Problem) -> np.ndarray:
    """[rows, 2]: 2^label − 1, and the weight of the row's list.

    Raw BLEU is too flat, so each list's gains are spread over the labels. That hides how much is at
    stake in each list, which its weight restores.
    """
    starts, lists = problem.offsets[:-1], owners(problem.offsets)
    above_worst = problem.gains - np.minimum.reduceat(problem.gains, starts)[lists]
    span = np.maximum.reduceat(above_worst, starts)[lists]
    labels = _TOP_LABEL * above_worst / np.where(span > 0, span, 1)
    return np.column_stack([np.exp2(labels) - 1, span])


class ListwiseLearner:
    def __init__(self, problem: Problem, start: np.ndarray, settings: Plan) -> None:
        self.scorer = Trainable(problem, start, settings)
        loss, rate, factor = _LOSSES[settings.ndcg_loss]
        self.penalty = settings.penalty / factor
        self.loss = partial(loss, cutoff=settings.cutoff)
        self.batches = MiniBatches(settings, graded_gains)
        self.optimiser = torch.optim.Adam(self.scorer.trained(), settings.learning_rate or rate)

    def learn(self, problem: Problem, random: np.random.Generator) -> dict[str, float]:
        losses = []
        for batch, gains in self.batches.shuffled(problem, random):
            loss = self.loss(self.scorer(batch), gains[..., 0], mask=batch.mask) @ gains[:, 0, 1]
            decay = self.penalty * len(batch.lists) / len(problem)
            self.optimiser.zero_grad()
            (loss + decay * self.scorer.squared_norms()[1] / 2).backward()
            self.optimiser.step()
            losses.append(loss.detach())
        return {"loss": torch.stack(losses).sum().item() / len(problem)}

    def step(self, **notes: float) -> Step:
        return self.scorer.step(**notes)


METHOD = Method(
    in_epochs(ListwiseLearner),
    epochs=10,
    penalty=1,
    penalties=(1000, 100, 10, 1),
    network_penalties=(100, 10),
)
