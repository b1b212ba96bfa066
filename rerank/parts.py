"""Lists in parts, which may be on disk, in memory, or with other processes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np

from rerank.ragged import offsets_of, spaced_sample
from rerank.team import Team

Part = TypeVar("Part")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Slot(Generic[Part]):
    """Where one of this process's parts comes from."""

    make: Callable[[], Part]
    resident: bool  # Whether there is room to keep what is derived from it
    first: int  # The position of its first list among all
    count: int = 0  # Its lists


@dataclass(frozen=True)
class Parts(Generic[Part]):
    """Each part holds a run of lists. Results never depend on which parts are resident."""

    slots: Sequence[Slot[Part]]
    offsets: np.ndarray  # [lists + 1], of all the lists of all processes
    team: Team
    is_whole: bool = False  # One part, which is in memory

    @classmethod
    def whole(cls, part: Any) -> "Parts":
        slot = Slot(lambda: part, True, 0, len(part.offsets) - 1)
        return cls([slot], part.offsets, Team(), is_whole=True)

    @classmethod
    def of(cls, slots: Sequence[Slot], team: Team) -> "Parts":
        """Measure the parts, which have `offsets`. So far, `first` need only give their order."""
        own = {slot.first: np.diff(slot.make().offsets) for slot in slots}
        sizes = dict(sorted(chain.from_iterable(team.gather(list(own.items()))), key=itemgetter(0)))
        firsts = dict(zip(sizes, offsets_of(list(map(len, sizes.values()))).tolist(), strict=False))
        measured = [replace(s, first=firsts[s.first], count=len(own[s.first])) for s in slots]
        offsets = offsets_of(np.concatenate([np.empty(0, np.int64), *sizes.values()]))
        return cls([slot for slot in measured if slot.count], offsets, team)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Part]:
        """This process's parts."""
        return (slot.make() for slot in self.slots)

    def any(self) -> Part:
        """One of this process's parts; if there is only one, the whole."""
        return self.slots[0].make()

    def map(self, function: Callable[[Part], Value], *, keep: bool = True) -> "Parts[Value]":
        """The same lists in another form, made when needed, and kept where there is room."""
        return self.map_slots(lambda part, _: function(part), keep=keep)

    def map_slots(
        self, function: Callable[[Part, Slot], Value], *, keep: bool = True
    ) -> "Parts[Value]":
        def mapped(slot: Slot) -> Slot:
            def make() -> Value:
                return function(slot.make(), slot)

            kept = self.is_whole or (keep and slot.resident)
            return replace(slot, make=cache(make) if kept else make)

        return Parts(list(map(mapped, self.slots)), self.offsets, self.team, self.is_whole)

    def measured(self) -> "Parts[Part]":
        """After a `map` that changed which lists there are."""
        return Parts.whole(self.any()) if self.is_whole else Parts.of(self.slots, self.team)

    def select(
        self, lists: np.ndarray, take: Callable[[Part, np.ndarray], Part], *, keep: bool = True
    ) -> "Parts[Part]":
        """The lists at these ascending positions. `take` selects within a part."""
        chosen = self.map_slots(
            lambda part, slot: take(part, lists[_within(lists, slot)] - slot.first), keep=keep
        )
        return chosen.measured()

    def gathered(self, function: Callable[[Part], Value]) -> list[Value]:
        """The result for every part of every process, in order."""
        own = [(slot.first, function(slot.make())) for slot in self.slots]
        pairs = sorted(chain.from_iterable(self.team.gather(own)), key=itemgetter(0))
        return [value for _, value in pairs]

    def joined(self, function: Callable[[Part], np.ndarray]) -> np.ndarray:
        return np.concatenate(self.gathered(function))

    def summed(self, function: Callable[[Part], Any]) -> Any:
        return sum(self.team.gather(sum(map(function, self))))

    def sampled(
        self, function: Callable[[Part, np.ndarray, np.ndarray], np.ndarray], count: int
    ) -> np.ndarray:
        """`function(part, rows, their lists)` for about `count` rows, joined. The rows are the same
        however the lists are divided."""
        rows, lists = spaced_sample(self.offsets, count)

        def sample(part: Part, slot: Slot) -> np.ndarray:
            own = _within(lists, slot)
            return function(part, rows[own] - self.offsets[slot.first], lists[own] - slot.first)

        return self.map_slots(sample).joined(np.asarray)


def _within(lists: np.ndarray, slot: Slot) -> slice:
    return slice(*np.searchsorted(lists, [slot.first, slot.first + slot.count]))
