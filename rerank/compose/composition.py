"""Composed texts, and the edits that made them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from rerank.compose.blocks import blocks_of
from rerank.compose.joining import joined_phrases
from rerank.compose.places import Places, Proposals
from rerank.compose.ranked import Ranked
from rerank.data import Lists, Texts, argmax, end_to_end, offsets_of, paste
from rerank.errors import RerankError


@dataclass(frozen=True)
class Composition:
    texts: Texts  # [lists]
    # One for each edit, in the order of the texts:
    lists: np.ndarray
    starts: np.ndarray  # Where its old words start in the top row, in characters
    old: Texts
    new: Texts
    rows: np.ndarray  # The row that its new words are from; −1 for a rewrite
    votes: np.ndarray  # How many rows have them

    @classmethod
    def of(cls, ranked: Ranked, places: Places, chosen: np.ndarray) -> "Composition":
        """With the `chosen` alternatives, which come in order and do not overlap."""
        words, new, old = ranked.words, places.alternatives.take(chosen), places.kept.take(chosen)
        rows = np.append(ranked.order, -1)[np.minimum(new.lines, ranked.lists.rows)]
        votes = np.bincount(places.ballots[0], minlength=places.offsets[-1])[chosen]
        phrases = words.phrases(old.start, old.end), words.phrases(new.start, new.end)
        starts = words.characters_before(old.lines, old.start)
        return cls(_edited(ranked, old, new), new.lists, starts, *phrases, rows, votes)

    @classmethod
    def in_blocks(
        cls, lists: Lists, compose: Callable[[Lists, slice], "Composition"]
    ) -> "Composition":
        """`compose` takes some of the lists, and which of the rows are theirs."""
        parts = []
        for block, first, rows in blocks_of(lists):
            part = compose(block, rows)
            own = np.where(part.rows < 0, -1, part.rows + rows.start)
            parts.append(vars(replace(part, lists=part.lists + first, rows=own)).values())
        return cls(*map(end_to_end, zip(*parts, strict=True)))

    def statistics(self, lists: Lists) -> np.ndarray:
        """[lists, statistics] of the texts, given the judged lists that they came from."""
        if not lists.metric.needs_references:
            raise RerankError(f"{lists.metric.name} cannot judge a composed text, as no row has it")
        own = replace(Lists.from_rows(lists.ids, self.texts), inputs=lists.inputs)
        return lists.metric.statistics(own, lists.inputs.references).astype(np.float64)

    def edits(self, lists: Lists) -> list[list[dict[str, Any]]]:
        """Each list's, as records show them. A row is counted from 0 in its list, as given."""
        indices = np.append(lists.given_indices(), -1)[self.rows].tolist()
        columns = {"start": self.starts.tolist(), "old": self.old.strings()}
        columns |= {"new": self.new.strings(), "votes": self.votes.tolist()}
        columns["row"] = [None if index < 0 else index for index in indices]
        if "system" in lists.extras:
            names = np.array([*lists.inputs.systems, None], object)
            columns["system"] = names[np.append(lists.extras["system"], -1)[self.rows]].tolist()
        edits = [dict(zip(columns, x, strict=True)) for x in zip(*columns.values(), strict=True)]
        offsets = self.lists.searchsorted(np.arange(len(self.texts) + 1)).tolist()
        return [edits[start:stop] for start, stop in pairwise(offsets)]

    def fields(self, lists: Lists, scores: np.ndarray) -> dict[str, np.ndarray]:
        """For records: the text and the edits on each top row, and None on the others."""
        fields: dict[str, list] = {"composed": self.texts.strings(), "edits": self.edits(lists)}
        columns = {name: np.full(lists.rows, None) for name in fields}
        for name, values in fields.items():
            columns[name][argmax(scores, lists.offsets)] = np.fromiter(values, object)
        return columns


def _edited(ranked: Ranked, old: Proposals, new: Proposals) -> Texts:
    """Each top row as its own phrases, with a new one between every two."""
    words, tops = ranked.words, ranked.lists.offsets[:-1]
    offsets = offsets_of(2 * np.bincount(new.lists, minlength=len(tops)) + 1)
    middles = 2 * np.arange(len(new.lists)) + new.lists + 1
    starts, stops = np.empty((2, offsets[-1]), np.int64)
    starts[offsets[:-1]], stops[offsets[1:] - 1] = words.offsets[tops], words.offsets[tops + 1]
    stops[middles - 1], starts[middles + 1] = old.start, old.end
    starts[middles], stops[middles] = new.start, new.end
    is_own = np.ones(len(starts), bool)
    is_own[middles] = False
    before, after = words.margins(tops)
    return paste(before, joined_phrases(words, starts, stops, is_own, offsets), after)
