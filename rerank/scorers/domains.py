"""Weights for each domain, and which of them each sentence takes."""

from dataclasses import dataclass

import numpy as np

from rerank.errors import RerankError, at_line, listed, quoted
from rerank.scorers.router import Router
from rerank.sentences import Sentences
from rerank.weights import Weights

GLOBAL = ""


@dataclass(frozen=True)
class Domains:
    weights: dict[str, Weights]  # Complete sets, on the scale of the model's global weights
    router: Router | None = None

    @property
    def names(self) -> list[str]:
        """The global weights, then each domain."""
        return [GLOBAL, *self.weights]

    def shares(self, inputs: Sentences, ids: np.ndarray) -> np.ndarray:
        """[ids, names], each row summing to 1. Labels override the router."""
        names, own = self.names, inputs.take(ids)
        if own.labels is not None:
            index = dict(zip(names, range(len(names)), strict=True))
            for line, label in zip(ids.tolist(), own.labels, strict=True):
                if label not in index:
                    known = (
                        f"its domains are {listed(self.weights)}" if self.weights else "it has none"
                    )
                    cause = f"the model has no domain {quoted(label)}; {known}"
                    raise at_line(inputs.labels_file, line + 1, cause)
            return np.eye(len(names))[[index[label] for label in own.labels]]
        shares = np.zeros((len(ids), len(names)))
        if not self.weights:
            shares[:, 0] = 1
        elif self.router and own.source is not None:
            shares[:, [names.index(name) for name in self.router.names]] = self.router.shares(
                own.source
            )
        else:
            needed = "the source text (--source) or labels" if self.router else "labels"
            raise RerankError(
                f"the model has weights for each domain, so it needs {needed} (--domains)"
            )
        return shares
