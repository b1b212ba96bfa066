"""The MLP as data, and what it sees of a list. Only computing with it needs torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rerank.devices import isolated
from rerank.ragged import argmax, owners
from rerank.rows import linear_scores
from rerank.scorers.whitening import transformed, whitening

_MAX_CONTEXT = 5.0  # Deviations; an unusual input cannot push the network far from what it knows.


@dataclass(frozen=True)
class Anchors:
    """A list's anchor is its best row under linear weights. The network sees how each row differs
    from the anchor, and the anchor itself as context. Neither depends on the list's depth."""

    weights: np.ndarray  # [columns]
    transform: np.ndarray  # [columns, columns], for the differences
    centre: np.ndarray  # [columns]
    whitening: np.ndarray  # [columns, columns], for the context

    @classmethod
    def of(cls, anchors: np.ndarray, weights: np.ndarray, transform: np.ndarray) -> "Anchors":
        centre, deviation = anchors.mean(axis=0), (anchors - anchors[0]).std(axis=0)
        return cls(weights, transform, centre, whitening(anchors - centre, deviation, len(anchors)))

    def inputs(self, dense: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Differences [rows, columns] and contexts [lists, columns]."""
        anchors = anchor_rows(dense, offsets, self.weights)
        differences = transformed(dense - anchors[owners(offsets)], self.transform).clip(
            -1e30, 1e30
        )
        contexts = transformed(anchors - self.centre, self.whitening).clip(
            -_MAX_CONTEXT, _MAX_CONTEXT
        )
        return differences.astype(np.float32), contexts.astype(np.float32)


@dataclass(frozen=True)
class Network:
    anchors: Anchors
    parameters: dict[str, np.ndarray]  # The state of an `Mlp`

    @classmethod
    def summed(cls, parts: Sequence[tuple[float, "Network"]]) -> "Network":
        """Σ share · network, as one wider network. All must have the same anchors."""
        scaled = [n.parameters | {"output": share * n.parameters["output"]} for share, n in parts]
        parameters = {name: np.concatenate([p[name] for p in scaled], -1) for name in scaled[0]}
        return cls(parts[0][1].anchors, parameters)

    def check_shapes(self, columns: int) -> None:
        hidden = np.size(self.parameters.get("bias", ()))
        wanted = {
            **dict.fromkeys(("weights", "centre"), (columns,)),
            **dict.fromkeys(("transform", "whitening"), (columns, columns)),
            **dict.fromkeys(("row", "context"), (columns, hidden)),
            **dict.fromkeys(("bias", "output"), (hidden,)),
        }
        arrays = vars(self.anchors) | self.parameters
        shapes = {name: array.shape for name, array in arrays.items() if np.isfinite(array).all()}
        wanted |= {n: (columns,) for n in ("transform", "whitening") if arrays[n].ndim == 1}
        if shapes != wanted:
            raise ValueError("its network does not fit its features")

    def scores(
        self, differences: np.ndarray, contexts: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        from rerank.scorers.mlp import Mlp

        with isolated():
            return Mlp(self.parameters).score_rows(differences, contexts[owners(offsets)])


def anchor_rows(dense: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return dense[argmax(linear_scores(dense, weights), offsets)]
