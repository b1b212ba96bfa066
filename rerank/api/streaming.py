"""Writing something for each block of a file, in bounded memory."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from rerank.api.inputs import ListsLike, read_annotated, with_sentences
from rerank.errors import RerankError
from rerank.features.annotator import Annotator
from rerank.formats.files import display_name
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

    def block(lists: Lists) -> Block:
        return lists.ids, output(added(with_sentences(lists, inputs, whole=False)))

    with limited_to(settings.threads), SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        count = None
        if isinstance(nbest, str | os.PathLike):
            if annotator.needs_main_thread:
                blocks = map(block, map_blocks(lambda own: own, nbest, settings, verbatim=verbatim))
            else:
                blocks = map_blocks(block, nbest, settings, verbatim=verbatim)  # type: ignore[assignment]
            count = _spool(blocks, spool, filler)
            if count is None and (str(nbest) == "-" or not Path(nbest).is_file()):
                advice = "sort it by id (sort -s -n), or pass a file"
                raise RerankError(f"{display_name(nbest)}: the ids are out of order; {advice}")
        if count is None:  # Lists in memory, several files, or ids out of order: all at once.
            lists = read_annotated(
                nbest, inputs, added, settings, distinct=False, verbatim=verbatim, whole=False
            )
            count = _spool([(lists.ids, output(lists))], spool, filler) or 0
        spool.write(filler * ((inputs.count or 0) - count))
        spool.seek(0)
        copyfileobj(spool, file)


def _spool(blocks: Iterable[Block], spool: IO[bytes], filler: bytes) -> int | None:
    """Start the output afresh. Returns the last id plus one, or None if the ids ever go back."""
    spool.seek(0)
    spool.truncate()
    next_id = 0
    for ids, output in blocks:
        if ids[0] < next_id:
            return None
        spool.write(filler * int(ids[0] - next_id))
        spool.write(output.data)
        next_id = int(ids[-1]) + 1
    return next_id
