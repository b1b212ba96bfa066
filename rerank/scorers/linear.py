"""What every scorer is, and the simplest one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from rerank.data import Lists, Weights, linear_scores


@dataclass(frozen=True)
class Scorer(ABC):
    weights: Weights  # Every scorer has a linear part, on the decoder's scale.
    sharpness: float = 1.0  # Scores times this are log-probabilities, up to a constant.

    @abstractmethod
    def scores(self, lists: Lists) -> np.ndarray:
        """One for each row, given lists with the dense features of `weights`."""

    def using(self, settings: Any) -> "Scorer":
        """With any pretrained model on the device, and in the precision, of `settings`."""
        return self


class Linear(Scorer):
    def scores(self, lists: Lists) -> np.ndarray:
        return weighted(lists, self.weights)


def weighted(lists: Lists, weights: Weights) -> np.ndarray:
    return linear_scores(lists.dense, weights.for_lists(lists).vector(lists), lists.sparse)
