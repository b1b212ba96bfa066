"""Weights for each domain, and which of them each input takes."""

from dataclasses import dataclass, field

import numpy as np

from rerank.data import Inputs, Lists, Weights
from rerank.errors import RerankError, at_line, listed, option, quoted
from rerank.scorers.linear import Scorer, weighted
from rerank.scorers.router import Router

GLOBAL = ""


@dataclass(frozen=True)
class Domains(Scorer):
    by_name: dict[str, Weights] = field(default_factory=dict)  # On the global weights' scale
    router: Router | None = None

    @property
    def names(self) -> list[str]:
        """The global weights, then each domain."""
        return [GLOBAL, *self.by_name]

    def scores(self, lists: Lists) -> np.ndarray:
        scores, shares = np.zeros(lists.rows), self.shares(lists.inputs, lists.ids).T
        for share, weights in zip(shares, [self.weights, *self.by_name.values()], strict=True):
            if share.any():
                scores += np.repeat(share, lists.sizes) * weighted(lists, weights)
        return scores

    def shares(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        """[ids, names], each row summing to 1. Labels override the router."""
        index = {name: number for number, name in enumerate(self.names)}
        if inputs.labels is not None:
            groups = [index.get(inputs.labels[line], -1) for line in ids.tolist()]
            if -1 in groups:
                line = ids[groups.index(-1)]
                known = f"its domains are {listed(self.by_name)}" if self.by_name else "it has none"
                cause = f"the model has no domain {quoted(inputs.labels[line])}; {known}"
                raise at_line(inputs.labels_file, line + 1, cause)
            return np.eye(len(index))[groups]
        shares = np.zeros((len(ids), len(index)))
        if not self.by_name:
            shares[:, 0] = 1
        elif self.router and inputs.source is not None:
            logits = self.router.logits([inputs.source[line] for line in ids.tolist()])
            shares[:, [index[name] for name in self.router.names]] = self.blend(logits)
        else:
            needed = f"{option('source')} or " * bool(self.router) + option("domains")
            raise RerankError(f"the model has weights for each domain, so it needs {needed}")
        return shares

    @staticmethod
    def blend(logits: np.ndarray) -> np.ndarray:
        return np.eye(logits.shape[1])[logits.argmax(axis=1)]


class Mixture(Domains):
    """Each input takes a share of every domain's weights."""

    @staticmethod
    def blend(logits: np.ndarray) -> np.ndarray:
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
