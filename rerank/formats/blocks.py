"""Reading files that are in id order a run of ids at a time, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rerank.data import Lists, pool
from rerank.errors import RerankError
from rerank.formats.base import Piece
from rerank.formats.files import display_name
from rerank.formats.outputs import FilePath
from rerank.runtime.threads import threaded_map


class OutOfOrder(RerankError):
    def __init__(self, path: FilePath) -> None:
        advice = "sort it by id (sort -s -n), or pass a file"
        super().__init__(f"{display_name(path)}: the ids are out of order; {advice}")


def merged_blocks(
    files: Sequence[tuple[FilePath, Iterator[Piece]]], size: int
) -> Iterator[list[Lists]]:
    """For each run of ids in turn, all the files' blocks that hold it: about `size` bytes."""
    queues = [_Queue(_blocks(*file)) for file in files]
    while queues:
        # One file is parsed on all cores, and several on one each.
        run = threaded_map if len(files) > 1 else map
        list(run(lambda queue: queue.fill(size // len(files)), queues))
        if queues := [queue for queue in queues if queue.waiting]:
            last = min(queue.waiting[-1].ids[-1] for queue in queues)
            yield [block for queue in queues for block in queue.up_to(last)]


def _blocks(path: FilePath, pieces: Iterator[Piece]) -> Iterator[Lists]:
    """Whole lists, by rising id. A block waits for the next, which may continue its last list."""
    parsed = threaded_map(lambda piece: pool([piece()]), pieces)
    waiting = next(parsed)
    for block in parsed:
        if block.ids[0] < waiting.ids[-1]:
            raise OutOfOrder(path)
        if block.ids[0] == waiting.ids[-1]:
            waiting, block = waiting[:-1], pool([replace(waiting[-1], inputs=block.inputs), block])
        if len(waiting):
            yield waiting
        waiting = block
    yield waiting


@dataclass
class _Queue:
    blocks: Iterator[Lists]
    waiting: list[Lists] = field(default_factory=list)

    def fill(self, size: int) -> None:
        while sum(b.nbytes for b in self.waiting) <= size and (block := next(self.blocks, None)):
            self.waiting.append(block)

    def up_to(self, last: int) -> Iterator[Lists]:
        while self.waiting and self.waiting[0].ids[0] <= last:
            block = self.waiting.pop(0)
            if block.ids[-1] > last:
                self.waiting.insert(0, block[block.ids > last])
                block = block[block.ids <= last]
            yield block
