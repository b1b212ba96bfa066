"""The MLP as a torch module, for the methods and devices that need one."""

import numpy as np
import torch
from torch import Tensor, nn

from rerank.data import members, offsets_of
from rerank.scorers.batch import Batch
from rerank.scorers.mlp import Anchors, Layers, anchor_rows


class MlpModule(nn.Module):
    batch_rows = None  # As many as for a linear scorer

    def __init__(self, anchors: Anchors, layers: Layers) -> None:
        super().__init__()
        self.anchors = anchors
        self.row, self.context, self.bias, self.output = (
            nn.Parameter(torch.tensor(values, dtype=torch.float32, device="cpu"))
            for values in layers
        )
        self.eval()

    def layers(self) -> Layers:
        return Layers.of(*(values.numpy(force=True).copy() for values in self.parameters()))

    def forward(self, batch: Batch) -> Tensor:
        differences, contexts = batch.derived(self._inputs)
        shifts = contexts @ self.context + self.bias
        # tanh x = 2 · sigmoid 2x − 1, which CPUs compute far faster.
        halves = (differences @ (2 * self.row)).add_(2 * shifts).sigmoid_()
        return halves @ (2 * self.output) - self.output.sum()

    def _inputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Differences [lists, rows, columns] and contexts [lists, 1, columns]."""
        given, rows = batch.given, batch.given_rows
        owners = given.offsets.searchsorted(rows[:, 0], "right") - 1
        owners, copies = np.unique(owners, return_inverse=True)  # Pairs of rows share their list.
        dense = given.dense.take(members(given.offsets, owners), axis=0)
        anchors = anchor_rows(dense, offsets_of(given.sizes[owners]), self.anchors.weights)
        anchors = anchors[copies, None]
        differences = self.anchors.differences(given.dense.take(rows, axis=0), anchors)
        return batch.tensor(differences), batch.tensor(self.anchors.contexts(anchors))
