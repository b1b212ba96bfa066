"""A column of final answers."""

from dataclasses import dataclass

import numpy as np

from rerank.data import Texts, first_equal


@dataclass(frozen=True)
class Answers:
    texts: Texts  # [rows], as written; "" where a row abstains
    hashes: np.ndarray  # int64 [rows], equal for equal answers; 0 where a row abstains
    is_extracted: bool = False  # Whether they are parts of the rows' texts

    @property
    def given(self) -> np.ndarray:
        return self.hashes != 0

    def groups(self, offsets: np.ndarray) -> np.ndarray:
        """For each row, its list's first with an equal answer. A row that abstains is alone."""
        return np.where(self.given, first_equal(self.hashes, offsets), np.arange(len(self.hashes)))

    def without(self, rows: np.ndarray) -> "Answers":
        """With the rows of a mask abstaining."""
        if not rows.any():
            return self
        starts = self.texts.offsets[:-1]
        stops = np.where(rows, starts, self.texts.offsets[1:] - 1)
        texts = Texts.from_spans(self.texts.data, starts, stops)
        return Answers(texts, np.where(rows, 0, self.hashes), self.is_extracted)
