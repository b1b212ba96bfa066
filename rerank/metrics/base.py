"""What a metric must provide. Every method and report is written against this."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rerank.compiled import callback, helper, kernel
from rerank.metrics.tokenize import tokenized
from rerank.parallel import over_ranges
from rerank.texts import Texts

# One `Texts` for each reference file, with a line for each input.
References = Sequence[Texts]


@dataclass(frozen=True)
class Metric(ABC):
    tokenize: str = "none"
    lowercase: bool = False

    name: ClassVar[str]
    # The statistics that hold the output's length, and the sentence's weight in the corpus.
    length_column: ClassVar[int]
    size_column: ClassVar[int]

    @abstractmethod
    def statistics(
        self, text: Texts, ids: np.ndarray, offsets: np.ndarray, references: References
    ) -> np.ndarray:
        """Float32 [rows, statistics], where rows `offsets[i]:offsets[i + 1]` answer `ids[i]`."""

    @staticmethod
    @abstractmethod
    def formula(totals: Any, softness: float) -> Any:
        """The score of summed statistics; higher is better.

        Use only `totals[i]` and arithmetic operators, so that the one formula serves NumPy arrays,
        torch's autograd and compiled kernels. `softness` is the relative width over which to
        round off any corner, for optimisers that follow gradients.
        """

    @abstractmethod
    def signature(self, references: int) -> str:
        """All that is needed to reproduce a score."""

    def score(self, statistics: np.ndarray) -> Any:
        """[..., statistics] to [...]."""
        return self.formula(np.moveaxis(np.asarray(statistics, np.float64), -1, 0), 0.0)

    def length_ratio(self, totals: np.ndarray) -> float:
        return float(totals[self.length_column] / (totals[self.size_column] or 1))

    def scores_with(
        self, statistics: np.ndarray, offsets: np.ndarray, backgrounds: np.ndarray
    ) -> np.ndarray:
        """The score of each row when added to its list's row of `backgrounds`."""
        scores, formula = np.empty(len(statistics)), callback(self.formula)

        def score(start: int, stop: int) -> None:
            _score_lists(
                formula, statistics, offsets[start : stop + 1], backgrounds[start:], scores
            )

        over_ranges(score, len(offsets) - 1, grain=500)
        return scores

    def prepared(self, text: Texts) -> Texts:
        return tokenized(text, self.tokenize, self.lowercase)


@helper
def score_with(
    formula: Any, statistics: np.ndarray, row: int, background: np.ndarray, scratch: np.ndarray
) -> float:
    """The score of `background` plus one row. `formula` is the metric's, through `callback`."""
    for column in range(len(scratch)):
        scratch[column] = background[column] + statistics[row, column]
    return formula(scratch.ctypes, 0.0)


@kernel
def _score_lists(
    formula: Any,
    statistics: np.ndarray,
    offsets: np.ndarray,
    backgrounds: np.ndarray,
    scores: np.ndarray,
) -> None:
    scratch = np.empty(statistics.shape[1])
    for index in range(len(offsets) - 1):
        background = backgrounds[index]
        for row in range(offsets[index], offsets[index + 1]):
            scores[row] = score_with(formula, statistics, row, background, scratch)
