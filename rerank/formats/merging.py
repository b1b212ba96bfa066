"""Pooling files that are in id order, a run of ids at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from rerank.errors import RerankError
from rerank.formats.arrays import bytes_of
from rerank.formats.files import display_name
from rerank.formats.outputs import FilePath
from rerank.formats.reading import map_blocks
from rerank.lists import Lists
from rerank.parallel import threaded_map
from rerank.settings import ReadSettings

Block = TypeVar("Block")


class OutOfOrder(RerankError):
    def __init__(self, path: FilePath) -> None:
        advice = "sort it by id (sort -s -n), or pass a file"
        super().__init__(f"{display_name(path)}: the ids are out of order; {advice}")


def in_order(
    blocks: Iterator[Block], path: FilePath, ids_of: Callable[[Block], Any] = attrgetter("ids")
) -> Iterator[Block]:
    last = -1
    for block in blocks:
        if ids_of(block)[0] <= last:
            raise OutOfOrder(path)
        last = ids_of(block)[-1]
        yield block


def merged_blocks(
    paths: Sequence[FilePath], settings: ReadSettings, size: int
) -> Iterator[list[Lists]]:
    """For each run of ids in turn, all the files' blocks that hold it: about `size` bytes."""
    files = [_File(in_order(map_blocks(lambda own: own, p, settings), p)) for p in paths]
    while files:
        # One file is parsed on all cores, and several on one each.
        list((threaded_map if len(paths) > 1 else map)(lambda f: f.fill(size // len(paths)), files))
        files = [file for file in files if file.waiting]
        if files:
            last = min(file.waiting[-1].ids[-1] for file in files)
            yield [block for file in files for block in file.up_to(last)]


@dataclass
class _File:
    blocks: Iterator[Lists]
    waiting: list[Lists] = field(default_factory=list)

    def fill(self, size: int) -> None:
        while sum(map(bytes_of, self.waiting)) <= size and (block := next(self.blocks, None)):
            self.waiting.append(block)

    def up_to(self, last: int) -> Iterator[Lists]:
        while self.waiting and self.waiting[0].ids[0] <= last:
            block = self.waiting.pop(0)
            if block.ids[-1] > last:
                self.waiting.insert(0, block.select(np.flatnonzero(block.ids > last)))
                block = block.select(np.flatnonzero(block.ids <= last))
            yield block
