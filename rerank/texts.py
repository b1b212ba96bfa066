"""A column of strings, held as one buffer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from rerank.compiled import kernel
from rerank.hashing import hash_span
from rerank.parallel import over_ranges
from rerank.ragged import Selection, copy_runs, offsets_of

NEWLINE = ord("\n")


@dataclass(frozen=True)
class Texts:
    """UTF-8 lines. Each ends with a newline, which stops a kernel's scan and is ready to print."""

    offsets: np.ndarray  # int64 [lines + 1]
    data: np.ndarray  # uint8

    @classmethod
    def from_lines(cls, lines: bytes) -> "Texts":
        data = np.frombuffer(bytearray(lines), np.uint8)
        return cls(np.append(0, np.flatnonzero(data == NEWLINE) + 1), data)

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Texts":
        """A line break inside a string becomes a space."""
        return cls.from_lines("".join(s.replace("\n", " ") + "\n" for s in strings).encode())

    @classmethod
    def from_spans(cls, source: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> "Texts":
        offsets = offsets_of(stops - starts + 1)
        data = np.full(offsets[-1], NEWLINE, np.uint8)
        copy_runs(source, np.ascontiguousarray(starts), stops - starts, data, offsets)
        return cls(offsets, data)

    @classmethod
    def gather(cls, parts: Sequence["Texts"], selection: Selection) -> "Texts":
        return cls(*selection.of_runs([p.offsets for p in parts], [p.data for p in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, line: int) -> str:
        return self.data[self.offsets[line] : self.offsets[line + 1] - 1].tobytes().decode()

    def take(self, lines: np.ndarray) -> "Texts":
        return Texts.gather([self], Selection([len(self)], lines))

    def strings(self) -> list[str]:
        return self.data.tobytes().decode().split("\n")[:-1]

    def hashes(self) -> np.ndarray:
        result = np.empty(len(self), np.int64)
        over_ranges(
            lambda start, stop: _hash_lines(self.data, self.offsets[start:], result[start:stop]),
            len(self),
            grain=100_000,
        )
        return result


def json_values(values: list) -> Texts:
    return Texts.from_lines(msgspec.json.Encoder().encode_lines(values))


def numerals(numbers: np.ndarray) -> Texts:
    return json_values(numbers.tolist())


def paste(*columns: Texts | str) -> Texts:
    """Join columns line by line. A plain string stands on every line."""
    count = next(len(column) for column in columns if isinstance(column, Texts))
    spans = []
    for column in columns:
        texts = column if isinstance(column, Texts) else Texts.of([column])
        starts, lengths = texts.offsets[:-1], np.diff(texts.offsets) - 1
        spans.append((texts.data, np.resize(starts, count), np.resize(lengths, count)))
    offsets = offsets_of(np.sum([lengths for _, _, lengths in spans], axis=0) + 1)
    data = np.full(offsets[-1], NEWLINE, np.uint8)
    cursor = offsets[:-1].copy()
    for source, starts, lengths in spans:
        copy_runs(source, starts, lengths, data, cursor)
        cursor += lengths
    return Texts(offsets, data)


def joined(pieces: Texts, offsets: np.ndarray) -> Texts:
    """One line for each run of pieces."""
    bounds = pieces.offsets[offsets] - offsets  # Once the pieces' newlines are gone
    return Texts.from_spans(pieces.data[pieces.data != NEWLINE], bounds[:-1], bounds[1:])


@kernel
def _hash_lines(data: np.ndarray, offsets: np.ndarray, hashes: np.ndarray) -> None:
    for line in range(len(hashes)):
        hashes[line] = hash_span(data, offsets[line], offsets[line + 1])
