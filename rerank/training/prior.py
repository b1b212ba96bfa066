"""What training believes before it sees the references."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rerank.data import Dataset, Weights, column_names
from rerank.training.prepare.scaling import Scaling


@dataclass(frozen=True)
class Prior:
    """Weights to start from, and for each feature a scale: how freely its weight may move."""

    weights: Weights
    scale_of: Callable[[str], float] | None = None  # From a feature's name; by default all are 1
    # Whitening frees every direction of the dense weights alike, in place of their scales. That
    # suits many lists. Few cannot settle the difference between features that mostly agree.
    whitens: bool = True

    def scaling(self, dataset: Dataset) -> Scaling:
        scaling = Scaling.of(dataset, self.weights, self.whitens)
        if self.scale_of is None:
            return scaling
        dense, sparse = np.split(scaling.deviation, [scaling.width])
        deviation = np.append(dense, sparse / self._scales(scaling.names))
        if self.whitens:
            return replace(scaling, deviation=deviation)
        transform = scaling.transform * self._scales(column_names(scaling.layout))
        return replace(scaling, transform=transform, deviation=deviation)

    def _scales(self, names: list[str]) -> np.ndarray:
        assert self.scale_of
        return np.fromiter(map(self.scale_of, names), np.float64)
