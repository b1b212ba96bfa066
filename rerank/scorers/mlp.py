"""One hidden layer, added to a linear score."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn


class Mlp(nn.Module):
    """output · tanh(differences @ row + contexts @ context + bias)."""

    def __init__(self, parameters: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.row, self.context, self.bias, self.output = (
            nn.Parameter(torch.tensor(parameters[name], dtype=torch.float32))
            for name in ("row", "context", "bias", "output")
        )

    @classmethod
    def random(cls, columns: int, hidden: int, seed: int) -> "Mlp":
        """The output layer starts at zero, so training starts from the linear model."""
        random = np.random.default_rng(seed)
        row, context = random.normal(0, 0.5 / np.sqrt(columns), (2, columns, hidden))
        bias = random.normal(0, 0.5, hidden)
        return cls({"row": row, "context": context, "bias": bias, "output": np.zeros(hidden)})

    def hidden(self, differences: Tensor, contexts: Tensor) -> Tensor:
        return (differences @ self.row + (contexts @ self.context + self.bias)).tanh()

    def forward(self, differences: Tensor, contexts: Tensor) -> Tensor:
        return self.hidden(differences, contexts) @ self.output

    @torch.no_grad()
    def score_rows(self, differences: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        hidden = self.hidden(torch.from_numpy(differences), torch.from_numpy(contexts))
        # A matrix-vector product may round equal rows differently, which would break their tie.
        return (hidden * self.output).sum(-1).double().numpy()
