"""A problem in parts, for lists that are too many for memory or for one process."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rerank.metrics.judged import Judged
from rerank.parts import Parts
from rerank.training.problem import Corpus, Place, Problem
from rerank.training.scaling import Scaling


class Sharded(Corpus):
    def __init__(self, parts: Parts[Problem]) -> None:
        self._parts, self.offsets = parts, parts.offsets
        if len(parts):
            traits = parts.gathered(lambda p: (p.metric, p.width, p.anchors, p.is_flexible))
            self.metric, self._width, self.anchors, _ = traits[0]
            self._is_flexible = any(own[-1] for own in traits)
            # All processes work these out together, so no part may ask for them in mid-pass.
            typical, unit = self.typical, self.gain_unit
            self._parts = parts.map_slots(
                lambda part, slot: replace(part, place=Place(slot.first, typical, unit))
            )

    @property
    def parts(self) -> Parts[Problem]:
        return self._parts

    @property
    def width(self) -> int:
        return self._width

    @property
    def is_flexible(self) -> bool:
        return self._is_flexible

    def map(self, function: Callable[[Problem], Problem]) -> "Sharded":
        return Sharded(self.parts.map(function).measured())

    def select(self, lists: np.ndarray) -> "Sharded":
        return Sharded(self.parts.select(lists, Problem.select))


def corpus_of(parts: Parts[Judged], scaling: Scaling) -> Corpus:
    if parts.is_whole:
        return Problem.of(parts.any(), scaling)
    # A part that is kept must not hold its files open.
    return Sharded(
        parts.map_slots(
            lambda judged, slot: replace(
                Problem.of(judged, scaling), origin=slot.make, statistics=judged.statistics.copy()
            )
        )
    )
