"""Listwise training for NDCG over the rows' gains, by Adam."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam

from rerank.losses import approx_ndcg_loss, lambda_loss
from rerank.metrics.graded import Ndcg
from rerank.ragged import owners
from rerank.settings import Plan
from rerank.training.batches import MiniBatches
from rerank.training.problem import Method, Problem, Step
from rerank.training.trainable import Trainable

# Each loss with its rate, and a factor that brings it to the other's scale beside the penalty.
_LOSSES: dict[str, tuple[Callable[..., torch.Tensor], float, float]] = {
    "approx": (approx_ndcg_loss, 0.02, 100),
    "lambda": (lambda_loss, 0.01, 1),
}
_TOP_LABEL = 4
_FEW_COLUMNS = 32


def graded_gains(problem: Problem) -> np.ndarray:
    """[rows, 2]: 2^label − 1, and the weight of the row's list.

    Raw BLEU is too flat, so each list's gains are spread over the labels. That hides how much is at
    stake in each list, which its weight restores.
    """
    if isinstance(problem.metric, Ndcg):  # The lists come with the very gains to rank by.
        return np.column_stack(
            [problem.statistics[:, 0], np.full(len(problem.dense), _TOP_LABEL)]
        ).astype(np.float32)
    starts, lists = problem.offsets[:-1], owners(problem.offsets)
    above_worst = problem.gains - np.minimum.reduceat(problem.gains, starts)[lists]
    span = np.maximum.reduceat(above_worst, starts)[lists]
    labels = _TOP_LABEL * above_worst / np.where(span > 0, span, 1)
    return np.column_stack([np.exp2(labels) - 1, span])


def steps(problem: Problem, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    scorer, batches = Trainable(problem, start, settings), MiniBatches(settings, graded_gains)
    loss_of, rate, factor = _LOSSES[settings.ndcg_loss]
    # Adam moves every weight by about the rate, which with many of them is a leap.
    rate *= _FEW_COLUMNS / max(problem.width, _FEW_COLUMNS)
    descend = _adam(scorer.trained(), settings.learning_rate or rate)
    random = np.random.default_rng(settings.seed)
    for _ in range(settings.epochs):
        losses = []
        for batch, gains in batches.shuffled(problem, random):
            loss = (
                loss_of(scorer(batch), gains[..., 0], mask=batch.mask, cutoff=settings.cutoff)
                @ gains[:, 0, 1]
            )
            decay = settings.penalty / factor * len(batch.lists) / len(problem)
            descend(loss + decay * scorer.squared_norms()[1] / 2)
            losses.append(loss.detach())
        yield scorer.step(loss=torch.stack(losses).sum().item() / len(problem))


def _adam(parameters: list[torch.Tensor], rate: float) -> Callable[[torch.Tensor], None]:
    """Building `torch.optim.Adam` imports torch's compiler, which takes as long as training."""
    means, squares = ([torch.zeros_like(own) for own in parameters] for _ in range(2))
    counts = [torch.zeros(()) for _ in parameters]
    rule: dict[str, Any] = {"lr": rate, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    rule |= {"weight_decay": 0, "amsgrad": False, "maximize": False}

    def descend(loss: torch.Tensor) -> None:
        gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
        with torch.no_grad():
            adam(parameters, gradients, means, squares, [], counts, **rule)

    return descend


METHOD = Method(
    steps, epochs=10, penalty=1, penalties=(1000, 100, 10, 1), network_penalties=(100, 10)
)
