"""The averaged perceptron, with the updates of Liang et al. 2006.

Local updates move towards a list's best row, bold ones towards the reference where the list holds
it, and hybrid ones are bold where they can be and local elsewhere. A step is proportional to the
gain that the mistake loses, so that near-ties, which are mostly noise, move the weights little.
"""

from copy import deepcopy

import numpy as np
import torch

from rerank.losses import perceptron_loss
from rerank.ragged import owners
from rerank.scorers.linear import Linear
from rerank.settings import Plan
from rerank.training.batches import MiniBatches
from rerank.training.problem import Method, Problem, Step, widened
from rerank.training.trainable import Trainable

_RATE = 0.003
_NETWORK_RATE = 0.03


def target_gains(problem: Problem, update: str) -> np.ndarray:
    """Gains whose best rows are the targets. Where all are equal, a list causes no update."""
    if update == "local":
        return problem.gains
    is_reference = problem.judged.is_reference[problem.rows]
    reachable = np.logical_or.reduceat(is_reference, problem.offsets[:-1])[owners(problem.offsets)]
    return np.where(reachable | (update == "bold"), is_reference, problem.gains)


class Perceptron:
    def __init__(self, problem: Problem, start: np.ndarray, settings: Plan) -> None:
        self.settings, self.steps = settings, 0
        self.current = Trainable(problem, start, settings)
        self.mean = deepcopy(self.current)
        self.batches = MiniBatches(settings, lambda problem: target_gains(problem, settings.update))

    def learn(self, problem: Problem, random: np.random.Generator) -> dict[str, float]:
        rate = self.settings.learning_rate or (_NETWORK_RATE if problem.anchors else _RATE)
        parameters, losses = self.current.trained(), []
        for batch, gains in self.batches.shuffled(problem, random):
            loss = perceptron_loss(self.current(batch), gains, mask=batch.mask, by_gap=True).sum()
            decay = self.settings.penalty * len(batch.lists) / len(problem)
            objective = loss + decay * self.current.squared_norms()[1] / 2
            gradients = torch.autograd.grad(objective, parameters)
            self.steps += 1
            with torch.no_grad():
                for now, gradient, mean in zip(
                    parameters, gradients, self.mean.trained(), strict=True
                ):
                    mean.lerp_(now.sub_(gradient, alpha=rate), 1 / self.steps)
            losses.append(loss.detach())
        return {"loss": torch.stack(losses).sum().item() / len(problem)}

    def newest(self) -> np.ndarray:
        return self.current.step().weights

    def forget(self) -> None:
        self.steps = 0

    def widen(self, start: np.ndarray) -> None:
        for scorer in (self.current, self.mean):
            scorer.linear = Linear(
                widened(scorer.step().weights, start), len(scorer.linear.dense)
            ).to(scorer.linear.dense.device)

    def step(self, **notes: float) -> Step:
        return self.mean.step(**notes)


METHOD = Method.online(
    Perceptron, epochs=10, penalty=0, penalties=(100, 10, 0), network_penalties=(10, 1)
)
