"""Splitting UTF-8 bytes into words exactly where Python's `str.split` does."""

import numpy as np

from rerank.compiled import helper, kernel
from rerank.hashing import EMPTY_HASH, byte_at, combine, hash_byte


@helper
def space_width(data: np.ndarray, position: int) -> int:
    """The bytes in the white-space character at `position`, or 0."""
    first = byte_at(data, position)
    if 0x20 < first < 0xC2:
        return 0
    if first <= 0x20:
        return 1 if first >= 0x1C or 0x09 <= first <= 0x0D else 0
    if first == 0xC2:
        return 2 * (data[position + 1] == 0x85 or data[position + 1] == 0xA0)
    if not 0xE1 <= first <= 0xE3:
        return 0
    code = (first & 0x0F) << 12 | (data[position + 1] & 0x3F) << 6 | data[position + 2] & 0x3F
    wide = 0x2000 <= code <= 0x200A or code in (0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)
    return 3 * wide


@helper
def next_word(data: np.ndarray, position: int, stop: int) -> tuple[int, int, int]:
    """The start, end and hash of the next word in a line that ends with a newline before `stop`.
    Past the last word, the start is `stop`."""
    while position < stop:
        width = space_width(data, position)
        if width == 0:
            break
        position += width
    start, state = position, EMPTY_HASH
    if position < stop:
        while not space_width(data, position):
            state = hash_byte(state, byte_at(data, position))
            position += 1
    return start, position, state


@helper
def hash_words(data: np.ndarray, position: int, stop: int, hashes: np.ndarray) -> int:
    """Fill `hashes` with a line's words, and count them."""
    count = 0
    while True:
        start, position, state = next_word(data, position, stop)
        if start == stop:
            return count
        hashes[np.uint64(count)] = state
        count += 1


@kernel
def find_words(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each line's offset among the words, and [3, words]: their starts, ends and hashes."""
    words = np.empty((3, (offsets[-1] - offsets[0]) // 2 + 1), np.int64)
    word_offsets = np.zeros(len(offsets), np.int64)
    count = 0
    for line in range(len(offsets) - 1):
        position, stop = offsets[line], offsets[line + 1]
        while True:
            start, position, state = next_word(data, position, stop)
            if start == stop:
                break
            words[0, count], words[1, count], words[2, count] = start, position, state
            count += 1
        word_offsets[line + 1] = count
    return word_offsets, words[:, :count]


@kernel
def hash_sentences(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Hashes that are equal for lines with the same words, however they are spaced."""
    hashes = np.zeros(len(offsets) - 1, np.int64)
    for line in range(len(hashes)):
        position, stop = offsets[line], offsets[line + 1]
        while position < stop:
            _, position, state = next_word(data, position, stop)
            hashes[line] = combine(hashes[line], state)
    return hashes
