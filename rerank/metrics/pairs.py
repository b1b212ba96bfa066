"""Rows beside their references, in the form that the metrics' kernels take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rerank.data import Texts
from rerank.metrics.words import hash_sentences
from rerank.runtime.kernels import kernel
from rerank.runtime.threads import over_shares


@dataclass(frozen=True)
class Pairs:
    text: Texts
    offsets: np.ndarray  # [lists + 1]
    references: Texts  # The first list's, then the second's, and so on
    count: int  # References for each list

    def present(self) -> np.ndarray:
        """[lists, count]. A blank line beside other references is a missing one."""
        blank = hash_sentences(self.references.data, self.references.offsets) == 0
        blank = blank.reshape(-1, self.count)
        return ~blank | blank.all(axis=1, keepdims=True)

    def filled(self) -> "Pairs":
        """With a copy of another reference in place of each missing one."""
        if self.count == 1 or (present := self.present()).all():
            return self
        chosen = np.where(present, np.arange(self.count), present.argmax(axis=1, keepdims=True))
        lines = chosen + self.count * np.arange(len(chosen))[:, None]
        return replace(self, references=self.references.take(lines.ravel()))

    def each_reference(self) -> list["Pairs"]:
        lines = np.arange(len(self.references)).reshape(-1, self.count)
        return [
            replace(self, references=self.references.take(chosen.copy()), count=1)
            for chosen in lines.T
        ]


def for_lists(work: Callable[..., None], pairs: Pairs, *arguments: Any) -> None:
    """Run the kernel `work(arrays, first list, stop list, *arguments)` on all cores."""
    text, references = pairs.text, pairs.references
    arrays = (
        text.data,
        text.offsets,
        pairs.offsets,
        references.data,
        references.offsets,
        pairs.count,
    )
    starts = text.offsets[pairs.offsets]  # Of each list, in bytes
    over_shares(lambda start, stop: work(arrays, start, stop, *arguments), starts, grain=50_000)


@kernel
def references_of(arrays: tuple, index: int) -> np.ndarray:
    """The offsets of a list's references."""
    return arrays[4][index * arrays[5] : (index + 1) * arrays[5] + 1]
