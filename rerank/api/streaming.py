"""Writing something for each block of a file, in bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from rerank.api.inputs import (
    ListsLike,
    last_id,
    read_annotated,
    require_lines,
    store_among,
    with_sentences,
)
from rerank.features.annotator import Annotator
from rerank.formats.merging import OutOfOrder, in_order
from rerank.formats.outputs import FilePath
from rerank.formats.reading import map_blocks
from rerank.lists import Lists
from rerank.parallel import limited_to
from rerank.sentences import Sentences
from rerank.settings import FeatureSettings

_SPOOL_BYTES = 32 << 20

Block = tuple[np.ndarray, np.ndarray]  # A block's ids, and its output


def write_blocks(
    output: Callable[[Lists], np.ndarray],
    nbest: ListsLike,
    file: IO[bytes],
    inputs: Sentences,
    annotator: Annotator,
    settings: FeatureSettings,
    *,
    verbatim: bool,
    annotate: bool = True,
    filler: bytes = b"",
) -> None:
    """Nothing is written if the input has a fault. `filler` stands for an id without a list."""
    added = annotator if annotate else annotator.for_weights(())
    keyed = False

    def block(lists: Lists) -> Block:
        nonlocal keyed
        keyed = lists.inputs.keys is not None
        return lists.ids, output(added(with_sentences(lists, inputs, whole=False)))

    def streamed(path: FilePath) -> Iterator[Block]:
        if annotator.needs_main_thread:
            return map(block, map_blocks(lambda own: own, path, settings, verbatim=verbatim))
        return map_blocks(block, path, settings, verbatim=verbatim)

    with limited_to(settings.threads), SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        count = None
        if isinstance(nbest, str | os.PathLike) and not store_among(nbest):
            try:
                count = _spool(in_order(streamed(nbest), nbest, itemgetter(0)), spool, filler)
            except OutOfOrder:
                if str(nbest) == "-" or not Path(nbest).is_file():
                    raise
        if count is None:  # Lists in memory, several files, or ids out of order: all at once.
            lists = read_annotated(
                nbest, inputs, added, settings, distinct=False, verbatim=verbatim, whole=False
            )
            written = _spool([(lists.ids, output(lists))], spool, filler)
            count, keyed = last_id(lists) + 1, lists.inputs.keys is not None
            spool.write(filler * (count - written))
        if not keyed:
            require_lines(count - 1, inputs)
            spool.write(filler * ((inputs.count or 0) - count))
        spool.seek(0)
        copyfileobj(spool, file)


def _spool(blocks: Iterable[Block], spool: IO[bytes], filler: bytes) -> int:
    """Start the output afresh. Returns the last id plus one."""
    spool.seek(0)
    spool.truncate()
    next_id = 0
    for ids, output in blocks:
        spool.write(filler * int(ids[0] - next_id))
        spool.write(output.data)
        next_id = int(ids[-1]) + 1
    return next_id
