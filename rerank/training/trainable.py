"""The scorer that the gradient methods move."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from rerank.devices import device_for
from rerank.parallel import thread_count
from rerank.parts import Parts
from rerank.scorers.linear import Linear
from rerank.scorers.mlp import Mlp
from rerank.scorers.network import Network
from rerank.settings import Plan
from rerank.training.batches import Batch, Target
from rerank.training.lbfgs import minimise
from rerank.training.problem import Corpus, Step
from rerank.training.totals import total

_ROUND_STEPS = 30
_SMALL = 1_000_000  # Below this many values, threads spend more time waiting than working.

Loss = Callable[..., Tensor]  # (scores, gains, *, mask), as in `rerank.losses`


class Trainable(nn.Module):
    def __init__(self, problem: Corpus, start: np.ndarray, settings: Plan) -> None:
        super().__init__()
        torch.set_num_threads(thread_count() if problem.offsets[-1] * problem.width > _SMALL else 1)
        self.anchors = problem.anchors
        self.linear = Linear(start, problem.width)
        self.mlp = (
            Mlp.random(problem.width, settings.hidden, settings.seed) if self.anchors else None
        )
        # A network needs its own penalty, so the sparse weights stay as the linear fit left them.
        self.linear.sparse.requires_grad_(not self.mlp)
        self.to(device_for(settings))

    def trained(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def forward(self, batch: Batch) -> Tensor:
        scores = self.linear(batch.dense, batch.sparse)
        return scores + self.mlp(batch.dense, batch.contexts) if self.mlp else scores

    def squared_norms(self) -> tuple[Tensor, Tensor]:
        """Of the few dense weights, and of the many others."""
        dense, *others = (parameter.square().sum() for parameter in self.trained())
        return dense, torch.stack(others).sum()

    def step(self, **notes: float) -> Step:
        weights = torch.cat([self.linear.dense, self.linear.sparse]).double().numpy(force=True)
        if not (self.mlp and self.anchors):
            return Step(weights, None, notes)
        state = {name: x.double().numpy(force=True) for name, x in self.mlp.named_parameters()}
        return Step(weights, Network(self.anchors, state), notes)


def with_gaussian_prior(
    problem: Corpus, start: np.ndarray, settings: Plan, loss: Loss, targets: Parts[list[Target]]
) -> Iterator[Step]:
    """Minimise Σ stakes · loss + penalty · ‖w‖² / 2 by L-BFGS, with a step after each round."""
    scorer = Trainable(problem, start, settings)

    def weighted(part: list[Target]) -> Tensor:
        losses = [loss(scorer(batch), gains, mask=batch.mask) for batch, gains, _ in part]
        return (torch.cat(losses).double() @ torch.cat([own.stakes for own in part]))[None]

    def objective() -> Tensor:
        prior = settings.penalty * sum(scorer.squared_norms()) / 2
        return (total(targets, weighted, scorer.trained())[0] + prior) / len(problem)

    for _ in range(settings.epochs):
        yield scorer.step(
            loss=minimise(objective, scorer.trained(), steps=_ROUND_STEPS, tolerance=1e-5)
        )
