"""Joining phrases from different lines, with the spacing that they had there."""

import numpy as np

from rerank.compose.words import Words
from rerank.data import NEWLINE, Texts, joined, offsets_of


def joined_phrases(
    words: Words, starts: np.ndarray, stops: np.ndarray, is_own: np.ndarray, offsets: np.ndarray
) -> Texts:
    """A text for each run of phrases. Those that are `is_own` come from the line that is being
    changed, whose spacing then counts first."""
    filled = stops > starts
    firsts, lasts, is_own = starts[filled], stops[filled] - 1, is_own[filled]
    gaps, offsets = _gaps(words, np.roll(lasts, 1), firsts, is_own), offsets_of(filled)[offsets]
    gaps[:, offsets[offsets < len(firsts)]] = 0
    spans = np.stack([gaps, [words.starts[firsts], words.ends[lasts]]], axis=-1).reshape(2, -1)
    data = np.append(words.text.data, np.uint8(ord(" ")))  # For a gap that no line has
    return joined(Texts.from_spans(data, spans[0], spans[1]), 2 * offsets)


def _gaps(words: Words, left: np.ndarray, right: np.ndarray, is_own: np.ndarray) -> np.ndarray:
    """[2, joins]: the bytes to put between two words that may never have been neighbours."""
    after, before = _gaps_before(words, left + 1), _gaps_before(words, right)
    breaks = np.flatnonzero(words.text.data == NEWLINE)

    def merit(gaps: np.ndarray, owned: np.ndarray) -> np.ndarray:
        has_break = breaks.searchsorted(gaps[1]) > breaks.searchsorted(gaps[0])
        return (gaps[1] > gaps[0]) * (1 + owned * (1 + has_break))

    of_left, of_right = merit(after, np.roll(is_own, 1)), merit(before, is_own)
    space = len(words.text.data) + np.array([[0], [1]])
    gaps = np.where(of_left > of_right, after, np.where(of_right > 0, before, space))
    return gaps * ~_are_attached(words, left, right, after, before)


def _are_attached(
    words: Words, left: np.ndarray, right: np.ndarray, after: np.ndarray, before: np.ndarray
) -> np.ndarray:
    """Only a mark, or a letter of a script without spaces, can do without a gap."""
    spaced = np.append(words.needs_space, True)
    touched_next, touched_last = ((gaps[0] == gaps[1]) & (gaps[0] > 0) for gaps in (after, before))
    # In `yes," she` the comma touches the next mark, but would not touch a word.
    left_clings = (
        touched_next & ~spaced[left] & ((spaced[left + 1] == spaced[right]) | touched_last)
    )
    right_clings = touched_last & ~spaced[right]
    had_no_gap = (after[0] == after[1]) & (before[0] == before[1])
    return left_clings | right_clings | (had_no_gap & ~spaced[left] & ~spaced[right])


def _gaps_before(words: Words, indices: np.ndarray) -> np.ndarray:
    """[2, indices]: the bytes between some words and those before them; 0 at a line's start."""
    gaps = np.stack([words.ends[indices - 1], words.starts.take(indices, mode="clip")])
    return gaps * (words.offsets[words.offsets.searchsorted(indices)] != indices)
