"""Lists from files, a store or memory, with inputs and added features: whole, or in blocks."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar

import numpy as np

from rerank.data import Inputs, Lists
from rerank.errors import RerankError
from rerank.features.annotator import Annotator
from rerank.formats.blocks import OutOfOrder, merged_blocks
from rerank.formats.outputs import FilePath
from rerank.formats.reading import open_lists, pool_extended, read_lists
from rerank.formats.references import last_id, require_lines, several, with_inputs
from rerank.runtime.threads import thread_count, threaded_map
from rerank.settings import ReadSettings, refuse_unused
from rerank.storage.store import Store, is_store

ListsLike = Lists | FilePath | Sequence[FilePath]
Result = TypeVar("Result")

_SPOOL_BYTES = 32 << 20
_MOST_WORKERS = 4  # Each holds a few blocks.


@dataclass(frozen=True)
class Loader:
    nbest: ListsLike
    settings: ReadSettings
    inputs: Inputs = field(default_factory=Inputs)
    annotator: Annotator | None = None
    verbatim: bool = False  # Whether to keep each row's line

    @cached_property
    def paths(self) -> list[FilePath]:
        return [] if isinstance(self.nbest, Lists) else several(self.nbest, "n-best file")

    @cached_property
    def store(self) -> Store | None:
        if len(self.paths) > 1 and any(map(is_store, self.paths)):
            raise RerankError("a store cannot be pooled with other lists; store them together")
        return next(map(Store.open, filter(is_store, self.paths)), None)

    def read(self, *, distinct: bool = True) -> Lists:
        """All the lists. If `distinct`, ||| rows that repeat text and features drop."""
        if self.paths and not self.store:
            extend = self._extended if self.annotator else None
            lists = read_lists(
                self.paths, self.settings, distinct=distinct, verbatim=self.verbatim, extend=extend
            )
            return lists if extend else self._extended(lists)
        self.require_read()
        return self._extended(self.store.whole() if self.store else self.nbest)  # type: ignore[arg-type]

    def require_read(self) -> None:
        uses = {"format candidates groups scores gains": ("lists that are yet to be read", False)}
        refuse_unused(self.settings, uses)

    def stream(
        self,
        work: Callable[[Lists], Result],
        consume: Callable[[Iterator[Result]], object],
        *,
        distinct: bool = False,
        size: int = 0,
        alone: bool = False,
    ) -> bool:
        """Have `consume` take the `work` on each block of about `size` bytes, in id order.

        Returns False, perhaps after a false start, if the lists must be read whole instead.
        """
        if not self.paths or self.store or self.settings.scores or self.settings.gains:
            return False
        files = [
            open_lists(p, self.settings, self.verbatim, len(self.paths) > 1) for p in self.paths
        ]
        can_repeat = all(str(path) != "-" and os.path.isfile(path) for path in self.paths)  # noqa: PTH113
        pools, last, extend = files[0][0].pools, None, partial(self._extended, whole=False)

        def worked(blocks: list[Lists]) -> Result:
            return work(pool_extended(blocks, extend, distinct and pools))

        def watched() -> Iterator[list[Lists]]:
            nonlocal last
            pieces = [(path, file[1]) for path, file in zip(self.paths, files, strict=True)]
            for blocks in merged_blocks(pieces, size):
                if blocks[0].inputs.keys is not None and distinct:  # References need all the keys.
                    raise OutOfOrder(self.paths[0])
                last = max(blocks, key=lambda lists: lists.ids[-1])
                yield blocks
            if last and last.inputs.keys is None:
                require_lines(last_id(last), self.inputs)

        # A user's function may not be safe in threads, and a model must stop at Ctrl-C.
        is_alone = alone or (self.annotator and self.annotator.needs_main_thread)
        try:
            workers = 1 if is_alone else min(thread_count(), _MOST_WORKERS)
            consume(threaded_map(worked, watched(), workers))
        except OutOfOrder:
            if not can_repeat:
                raise
            return False
        return True

    def write(
        self,
        output: Callable[[Lists], np.ndarray],
        file: IO[bytes],
        filler: bytes = b"",
        *,
        alone: bool = False,
    ) -> None:
        """Nothing is written if the input has a fault. `filler` stands for an id without a list."""

        def block(lists: Lists) -> tuple[Lists, np.ndarray]:
            return lists, output(lists)

        def fill(blocks: Iterable[tuple[Lists, np.ndarray]]) -> None:
            spool.seek(0)
            spool.truncate()
            next_id = 0
            for lists, data in blocks:
                spool.write(filler * int(lists.ids[0] - next_id))
                spool.write(data.data)
                next_id = int(lists.ids[-1]) + 1
            if lists.inputs.keys is None:
                spool.write(filler * ((lists.inputs.count or 0) - next_id))

        with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            if len(self.paths) > 1 or not self.stream(block, fill, alone=alone):
                fill([block(self.read(distinct=False))])
            spool.seek(0)
            copyfileobj(spool, file)

    def _extended(self, lists: Lists, whole: bool = True) -> Lists:
        lists = with_inputs(lists, self.inputs, whole=whole)
        return self.annotator(lists) if self.annotator else lists
