"""Texts without their thinking blocks. Most of a trace is thinking, so it is never decoded."""

import numpy as np

from rerank.data import NEWLINE, Texts
from rerank.runtime.hashing import byte_at
from rerank.runtime.kernels import helper, kernel

_BLOCKS = (
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "thought", "seed:think")),
    ("<reasoning>", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
    ("<|channel|>analysis", "assistantfinal"),  # The same, decoded without special tokens
)
_TAGS = Texts.of(tag for block in _BLOCKS for tag in block)  # Those that open have even numbers.
_STARTS_TAG = np.isin(np.arange(256), _TAGS.data[_TAGS.offsets[:-1]])


def without_thinking(text: Texts) -> Texts:
    """A block that never closes runs to the end. One that never opens, since the prompt held its
    tag, runs from the start."""
    offsets, data = _outside(text.data, text.offsets, _TAGS.data, _TAGS.offsets, _STARTS_TAG)
    return Texts(offsets, data)


@kernel
def _outside(
    data: np.ndarray, offsets: np.ndarray, tags: np.ndarray, bounds: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    kept, ends, size = np.empty(len(data), np.uint8), np.zeros(len(offsets), np.int64), 0
    for line in range(len(offsets) - 1):
        position, stop, is_thinking = offsets[line], offsets[line + 1] - 1, False
        while position < stop:
            byte = byte_at(data, position)
            tag = _tag_at(data, position, tags, bounds) if starts[byte] else -1
            if tag >= 0:
                if tag % 2 and not is_thinking:
                    size = ends[line]
                is_thinking = tag % 2 == 0
                position += bounds[tag + 1] - bounds[tag] - 1
                continue
            if not is_thinking:
                kept[size] = byte
                size += 1
            position += 1
        kept[size] = NEWLINE
        size += 1
        ends[line + 1] = size
    return ends, kept[:size]


@helper
def _tag_at(data: np.ndarray, position: int, tags: np.ndarray, bounds: np.ndarray) -> int:
    """No tag holds a newline, so the one that ends a text stops the comparison."""
    for tag in range(len(bounds) - 1):
        start, length, same = bounds[tag], bounds[tag + 1] - bounds[tag] - 1, 0
        while same < length and byte_at(data, position + same) == byte_at(tags, start + same):
            same += 1
        if same == length:
            return tag
    return -1
