"""The scorer that gradient methods move, and full-batch training by L-BFGS."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rerank.data import Dataset, Shard
from rerank.errors import RerankError
from rerank.runtime.devices import device_for
from rerank.runtime.threads import thread_count
from rerank.scorers import batch_rows, require_scores
from rerank.scorers.batch import Batch
from rerank.training.lbfgs import minimise
from rerank.training.method import MethodOptions, Objective
from rerank.training.sparse_product import sparse_matrix, sparse_product
from rerank.training.state import State, batches_in

_ROUND_STEPS = 30
_SMALL = 1_000_000  # Below this many values, threads spend more time waiting than working.


def features(batch: Batch) -> Tensor:
    return batch.padded(batch.lists.dense)


class Trainable:
    """Linear weights as tensors, and any network."""

    def __init__(self, dataset: Dataset, start: State, options: MethodOptions) -> None:
        self.device, self.network = device_for(options), start.network
        is_small = dataset.offsets[-1] * dataset.width <= _SMALL
        is_light = self.network is None or not batch_rows(self.network)
        torch.set_num_threads(1 if is_small and is_light else thread_count())
        self.dense, self.sparse = (
            torch.tensor(weights, dtype=torch.float32, device=self.device, requires_grad=True)
            for weights in np.split(start.weights, [dataset.width])
        )
        # A network needs its own penalty, so the sparse weights stay as the linear fit left them.
        self.parameters = [self.dense, self.sparse]
        if self.network is not None:
            self.sparse.requires_grad_(False)
            self.parameters[1:] = [
                p for p in self.network.to(self.device).parameters() if p.requires_grad
            ]

    def __call__(self, batch: Batch) -> Tensor:
        """[lists, rows]."""
        scores = batch.derived(features) @ self.dense
        scores = sparse_product(scores, batch.derived(sparse_matrix), self.sparse)
        return (
            scores if self.network is None else scores + require_scores(self.network(batch), batch)
        )

    def state(self, **notes: float) -> State:
        weights = torch.cat([self.dense, self.sparse]).double().numpy(force=True)
        return State(weights, self.network, notes)


def squared_norm(parameters: Sequence[Tensor]) -> Tensor:
    return torch.stack([parameter.square().sum() for parameter in parameters]).sum()


def with_loss(objective: Objective, loss: Callable[..., Tensor] | None) -> Objective:
    """With the user's loss, if there is one. It always gets a mask."""

    def checked(scores: Tensor, gains: Tensor, *, mask: Tensor | None) -> Tensor:
        assert loss
        values = loss(
            scores, gains, mask=torch.ones_like(gains, dtype=torch.bool) if mask is None else mask
        )
        if not (
            isinstance(values, Tensor)
            and values.requires_grad
            and values.shape in ((), gains.shape[:1])
        ):
            raise RerankError(
                "the loss must give a differentiable value for each list, or their mean"
            )
        return values.expand(len(gains))

    return objective._replace(loss=checked) if loss else objective


def targets(
    objective: Objective, dataset: Dataset, shard: Shard, batches: Sequence[Batch]
) -> list[tuple[Batch, Tensor, Tensor]]:
    """Each batch with its gains and its stakes."""
    gains, stakes = objective.gains(dataset, shard), objective.stakes(dataset, shard)
    return [(b, b.padded(gains), b.tensor(stakes[b.positions].astype(np.float32))) for b in batches]


def lbfgs_steps(
    dataset: Dataset, start: State, options: Any, objective: Objective
) -> Iterator[State]:
    """Minimise the objective + penalty · ‖w‖² / 2, with a state after each round."""
    scorer, objective = Trainable(dataset, start, options), with_loss(objective, options.loss)

    def weighted(shard: Shard) -> Tensor:
        batches, losses = batches_in(shard, scorer.device), []
        make = partial(targets, objective, dataset, shard, batches)
        for batch, gains, stakes in shard.derived((objective.gains, objective.stakes), make):
            losses.append(objective.loss(scorer(batch), gains, mask=batch.padding) * stakes)
        return torch.cat(losses).sum(dtype=torch.float64)[None]

    def value() -> Tensor:
        prior = options.penalty * squared_norm(scorer.parameters) / 2
        return (total().cpu()[0] + prior.cpu()) / len(dataset)

    total = summed(dataset, weighted, scorer.parameters)
    for _ in range(options.epochs):
        yield scorer.state(
            loss=minimise(value, scorer.parameters, steps=_ROUND_STEPS, tolerance=1e-5)
        )


def summed(
    dataset: Dataset, term: Callable[[Shard], Tensor], parameters: Sequence[Tensor]
) -> Callable[[], Tensor]:
    """A function for Σ term(shard), a float64 vector that depends on `parameters`.

    A corpus metric is a function of summed statistics, so mini-batches would bias its gradient. For
    bounded memory, one pass finds the sum, and a second takes each shard back against the
    derivative at that sum.
    """
    if len(dataset.shards) == dataset.group.size == 1:
        return partial(term, dataset.whole)
    return partial(_Sum.apply, dataset, term, *parameters)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dataset: Dataset, term: Callable, *parameters: Tensor) -> Tensor:
        values = []
        for shard in dataset.shards:
            with torch.set_grad_enabled(shard.resident):
                values.append(term(shard.loaded()))
        context.inputs = dataset, term, parameters, values
        local = torch.stack(values).sum(0).numpy(force=True) if values else 0.0
        return torch.as_tensor(sum(dataset.group.gather(local)))

    @staticmethod
    def backward(context: Any, derivative: Tensor) -> tuple[Tensor | None, ...]:
        dataset, term, parameters, values = context.inputs
        sizes = [parameter.numel() for parameter in parameters]
        total = parameters[0].new_zeros(sum(sizes), dtype=torch.float64)
        derivative = derivative.to(total.device)
        for shard in dataset.shards:
            with torch.enable_grad():
                value = values.pop(0)
                value = value if shard.resident else term(shard.loaded())
            gradients = torch.autograd.grad(value, parameters, derivative, materialize_grads=True)
            total += torch.cat([gradient.flatten() for gradient in gradients])
        if dataset.group.size > 1:
            total = torch.from_numpy(dataset.group.total(total.numpy(force=True)))
        pieces = zip(total.split(sizes), parameters, strict=True)
        return None, None, *(piece.view_as(like).to(like) for piece, like in pieces)
