"""One hidden layer, which sees how a row differs from its list's best, and that row as context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rerank.data import Lists, argmax, linear_scores, members, offsets_of
from rerank.data.whitening import transformed, whitening
from rerank.scorers.batch import Batch

_MAX_CONTEXT = 5.0  # Deviations; an unusual input cannot push the network far from what it knows.


@dataclass(frozen=True, eq=False)
class Anchors:
    """A list's anchor is its best row under linear weights, so it does not depend on the depth."""

    weights: np.ndarray  # [columns]
    transform: np.ndarray  # [columns, columns] or its diagonal, for the differences
    centre: np.ndarray  # [columns]
    whitening: np.ndarray  # The same, for the context

    @classmethod
    def of(cls, anchors: np.ndarray, weights: np.ndarray, transform: np.ndarray) -> "Anchors":
        centre, deviation = anchors.mean(axis=0), (anchors - anchors[0]).std(axis=0)
        return cls(weights, transform, centre, whitening(anchors - centre, deviation, len(anchors)))

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Differences [lists, rows, columns] and contexts [lists, 1, columns]."""
        given, rows = batch.given, batch.given_rows
        owners = given.offsets.searchsorted(rows[:, 0], "right") - 1
        owners, copies = np.unique(owners, return_inverse=True)  # Pairs of rows share their list.
        anchors = anchor_rows(given, owners, self.weights)[copies, None]
        differences = transformed(given.dense.take(rows, axis=0) - anchors, self.transform)
        contexts = transformed(anchors - self.centre, self.whitening).clip(
            -_MAX_CONTEXT, _MAX_CONTEXT
        )
        return batch.tensor(differences.clip(-1e30, 1e30)).float(), batch.tensor(contexts).float()


def anchor_rows(lists: Lists, positions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    dense = lists.dense.take(members(lists.offsets, positions), axis=0)
    return dense[argmax(linear_scores(dense, weights), offsets_of(lists.sizes[positions]))]


class Mlp(nn.Module):
    """output · tanh(differences @ row + contexts @ context + bias)."""

    batch_rows = None  # As many as for a linear scorer

    def __init__(self, anchors: Anchors, parameters: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.anchors = anchors
        self.row, self.context, self.bias, self.output = (
            nn.Parameter(torch.tensor(parameters[name], dtype=torch.float32, device="cpu"))
            for name in ("row", "context", "bias", "output")
        )
        self.eval()

    @classmethod
    def random(cls, anchors: Anchors, hidden: int, seed: int) -> "Mlp":
        """The output layer starts at zero, so training starts from the linear model."""
        random, columns = np.random.default_rng(seed), len(anchors.weights)
        row, context = random.normal(0, 0.5 / np.sqrt(columns), (2, columns, hidden))
        bias = random.normal(0, 0.5, hidden)
        return cls(
            anchors, {"row": row, "context": context, "bias": bias, "output": np.zeros(hidden)}
        )

    @classmethod
    def summed(cls, shares: np.ndarray, networks: Sequence["Mlp"]) -> "Mlp":
        """Σ share · network, as one wider network. All must have the same anchors."""
        parts = [network.arrays() for network in networks]
        joined = {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}
        joined["output"] *= np.repeat(shares, len(parts[0]["output"]))
        return cls(networks[0].anchors, joined).to(networks[0].output.device)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values.double().numpy(force=True) for name, values in self.named_parameters()}

    def forward(self, batch: Batch) -> Tensor:
        differences, contexts = batch.derived(self.anchors)
        shifts = contexts @ self.context + self.bias
        if torch.is_grad_enabled():  # tanh x = 2 · sigmoid 2x − 1, which CPUs compute far faster.
            halves = (differences @ (2 * self.row)).add_(2 * shifts).sigmoid_()
            return halves @ (2 * self.output) - self.output.sum()
        # A matrix-vector product may round equal rows differently, which would break their tie.
        return (differences @ self.row).add_(shifts).tanh_().mul_(self.output).sum(-1)
