"""Aligning rows to their list's top row, word by word, in time that is linear in their length."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rerank.compose.words import Words
from rerank.data import members, offsets_of, owners, positions
from rerank.runtime.hashing import number_keys
from rerank.runtime.kernels import helper, kernel
from rerank.runtime.threads import over_shares

# In the ratio of NIST's sclite and ROVER. A substitution costs 1 less for the same first letter,
# and for the same last, so that of equally good pairs the likelier wins.
_SUBSTITUTION, _GAP = 16, 12
_BAND = 64  # Words on each side of the diagonal. Shorter lines are aligned exactly.
_ANCHOR = 3  # Longer ones are first cut at phrases of this many words that each has just once.
_NEVER = 1 << 30
_PAIRED, _DELETED, _INSERTED = range(3)


@dataclass(frozen=True)
class Alignment:
    """A top row of n words has 2n + 1 slots: the gap before each word, the word, and the last gap.
    Each line puts a phrase in each slot, and all but those in gaps have one word or none."""

    words: Words
    tops: np.ndarray  # [lines]: the line that each is aligned to
    offsets: np.ndarray  # [lines + 1] into `cuts`
    cuts: np.ndarray  # For each line, its first word in each slot, and then its end

    @classmethod
    def of(cls, words: Words, tops: np.ndarray) -> "Alignment":
        """For the first `len(tops)` lines."""
        lengths = words.lengths[tops]
        partners, anchors = offsets_of(lengths), _anchors(words, tops)
        paired = np.full(partners[-1], -1)
        arrays = words.keys, words.offsets, tops, partners, *anchors, paired
        over_shares(lambda first, stop: _pair_lines(first, stop, *arrays), partners, 20_000)
        offsets = 2 * (partners + np.arange(len(partners)))
        cuts = np.zeros(offsets[-1], np.int64)
        slots = 2 * (np.arange(len(paired)) + owners(partners))[paired >= 0] + 1
        cuts[slots], cuts[slots + 1] = paired[paired >= 0], paired[paired >= 0] + 1
        cuts[offsets[:-1]], cuts[offsets[1:] - 1] = (
            words.offsets[: len(tops)],
            words.offsets[1 : len(tops) + 1],
        )
        return cls(words, tops, offsets, np.maximum.accumulate(cuts))

    def phrases(
        self, lines: np.ndarray, first: np.ndarray, stop: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The words that some lines have in slots `first:stop`."""
        return self.cuts[self.offsets[lines] + first], self.cuts[self.offsets[lines] + stop]

    @cached_property
    def differences(self) -> tuple[np.ndarray, np.ndarray]:
        """The lines and slots, in order, where a line is not like its top row."""
        lines, slots = owners(self.offsets)[:-1], positions(self.offsets)[:-1]
        sizes, keys = np.diff(self.cuts), np.append(self.words.keys, 0)
        wanted = keys[self.words.offsets[self.tops][lines] + slots // 2]
        differs = np.where(slots & 1, (sizes == 0) | (keys[self.cuts[:-1]] != wanted), sizes > 0)
        differs[self.offsets[1:-1] - 1] = False
        return lines[differs], slots[differs]

    def runs(self, context: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The line, first slot and stop of each stretch of differences. Fewer than `context` equal
        words in a row do not end one."""
        lines, slots = self.differences
        between = slots[1:] // 2 - (slots[:-1] + 1) // 2
        is_bound = np.ones(len(lines) + 1, bool)
        is_bound[1:-1] = (lines[1:] != lines[:-1]) | (between >= context)
        return lines[is_bound[:-1]], slots[is_bound[:-1]], slots[is_bound[1:]] + 1


def _anchors(words: Words, tops: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For long lines, the phrases that both they and their top row have exactly once: each line's
    offset among those, and where they start in the line and in the top row."""
    lines = np.flatnonzero(np.maximum(words.lengths[: len(tops)], words.lengths[tops]) > _BAND)

    def phrases(own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        starts, pairs = members(words.offsets, own), lines.repeat(words.lengths[own])
        fits = starts + _ANCHOR <= words.offsets[words.lines[starts] + 1]
        starts, pairs = starts[fits], pairs[fits]
        return starts, pairs, words.phrase_keys(starts, starts + _ANCHOR) + pairs

    (starts, pairs, keys), (top_starts, _, top_keys) = phrases(lines), phrases(tops[lines])
    numbers, firsts = number_keys(np.append(keys, top_keys))
    ours, theirs = numbers[: len(keys)], numbers[len(keys) :]
    counts = [np.bincount(side, minlength=len(firsts)) for side in (ours, theirs)]
    is_anchor, places = ((counts[0] == 1) & (counts[1] == 1))[ours], np.zeros_like(firsts)
    places[theirs] = top_starts
    offsets = pairs[is_anchor].searchsorted(np.arange(len(tops) + 1))
    return offsets, starts[is_anchor], places[ours[is_anchor]]


@kernel
def _pair_lines(
    first: int,
    stop: int,
    keys: np.ndarray,
    offsets: np.ndarray,
    tops: np.ndarray,
    partners: np.ndarray,
    anchor_offsets: np.ndarray,
    anchors: np.ndarray,
    top_anchors: np.ndarray,
    paired: np.ndarray,
) -> None:
    """Give each word of each line's top row the line's word that stands for it, if one does."""
    for line in range(first, stop):
        top, top_end, own, end = (
            offsets[tops[line]],
            offsets[tops[line] + 1],
            offsets[line],
            offsets[line + 1],
        )
        size, shift = top_end - top + end - own + 2, partners[line] - top
        scratch = np.empty((3, size), np.int64)
        costs, moves = np.empty((2, size), np.int32), np.empty(size * (2 * _BAND + 4), np.uint8)
        low, high = anchor_offsets[line], anchor_offsets[line + 1]
        count = _longest_rising(top_anchors[low:high], scratch[0], scratch[1])
        for index in range(count + 1):
            anchor = low + scratch[0, index]
            top_next, own_next = top_end, end
            if index < count:
                top_next, own_next = top_anchors[anchor], anchors[anchor]
            found = paired[top + shift : top_next + shift]
            _pair(keys[top:top_next], keys[own:own_next], own, found, costs, moves, scratch[2])
            top, own = top_next, own_next


@helper
def _longest_rising(values: np.ndarray, chain: np.ndarray, before: np.ndarray) -> int:
    """Fill `chain` with the indices of a longest rising subsequence, and count them."""
    count = 0
    for index in range(len(values)):
        low, high = 0, count
        while low < high:
            middle = (low + high) // 2
            if values[chain[middle]] < values[index]:
                low = middle + 1
            else:
                high = middle
        before[index], chain[low] = chain[low - 1] if low else -1, index
        count = max(count, low + 1)
    for place in range(count - 1, 0, -1):
        chain[place - 1] = before[chain[place]]
    return count


@helper
def _pair(
    top: np.ndarray,
    line: np.ndarray,
    first_word: int,
    paired: np.ndarray,
    costs: np.ndarray,
    moves: np.ndarray,
    bases: np.ndarray,
) -> None:
    """The cheapest edits within a band. Cell (i, j) has its move at `moves[bases[i] + j]`."""
    n, m, start = len(top), len(line), 0
    while start < min(n, m) and top[start] == line[start]:
        paired[start] = first_word + start
        start += 1
    while start < min(n, m) and top[n - 1] == line[m - 1]:
        n, m = n - 1, m - 1
        paired[n] = first_word + m
    n, m, used, last_low, last_high = n - start, m - start, 0, 0, -1
    if n == 0 or m == 0:
        return
    for i in range(n + 1):
        low, high = max(0, i * m // n - _BAND), min(m, (i + 1) * m // n + _BAND)
        above, here, bases[i] = costs[1 - i % 2], costs[i % 2], used - low
        for j in range(low, high + 1):
            cost, move = _NEVER if i or j else 0, _INSERTED
            if last_low < j <= last_high + 1:
                bits = top[start + i - 1] ^ line[start + j - 1]
                likeness = (bits & 0xFF == 0) + (bits & 0xFF00 == 0)
                cost, move = above[j - 1] + (bits != 0) * (_SUBSTITUTION - likeness), _PAIRED
            if j <= last_high and above[j] + _GAP < cost:
                cost, move = above[j] + _GAP, _DELETED
            if j > low and here[j - 1] + _GAP < cost:
                cost, move = here[j - 1] + _GAP, _INSERTED
            here[j], moves[used] = cost, move
            used += 1
        last_low, last_high = low, high
    while n and m:
        move = moves[bases[n] + m]
        n, m = n - (move != _INSERTED), m - (move != _DELETED)
        if move == _PAIRED:
            paired[start + n] = first_word + start + m
