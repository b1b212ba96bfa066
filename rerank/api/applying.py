"""`apply`: rerank lists with a model."""

import os
from collections.abc import Iterable
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from rerank.api.inputs import (
    Lines,
    ListsLike,
    ModelLike,
    as_model,
    as_sentences,
    as_settings,
    read_lists,
    with_sentences,
)
from rerank.errors import RerankError
from rerank.formats.files import display_name
from rerank.formats.ranked import WRITERS, best_lines
from rerank.formats.reading import map_blocks
from rerank.lists import Lists
from rerank.metrics.tokenize import without_markup
from rerank.parallel import limited_to
from rerank.scorers.model import Model
from rerank.settings import ApplySettings

_SPOOL_BYTES = 32 << 20

Block = tuple[np.ndarray, np.ndarray]  # A block's ids, and its output


def apply(
    model: ModelLike,
    nbest: ListsLike,
    *,
    source: Lines | None = None,
    domains: Lines | None = None,
    **options: Any,
) -> list[str]:
    """The best text for each sentence id from 0, and "" where there is no list.

    `source` gives the number of inputs, in case the last ones have no list. A model with domains
    routes by it, unless `domains` labels each input. `options` are fields of `ApplySettings`; with
    `output`, the lines are those of that form.
    """
    output = BytesIO()
    write_reranked(model, nbest, output, source=source, domains=domains, **options)
    return output.getvalue().decode().split("\n")[:-1]


def write_reranked(
    model: ModelLike,
    nbest: ListsLike,
    file: IO[bytes],
    *,
    source: Lines | None = None,
    domains: Lines | None = None,
    settings: ApplySettings | None = None,
    **options: Any,
) -> None:
    """Rerank block by block, in bounded memory. Nothing is written if the input has a fault."""
    settings, model = as_settings(ApplySettings, settings, options), as_model(model)
    verbatim = settings.output == "nbest" or model.corpus is not None
    inputs = as_sentences(source, domains)

    def rerank(lists: Lists) -> Block:
        return lists.ids, _output(model, with_sentences(lists, inputs, whole=False), settings)

    with limited_to(settings.threads), SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        count = None
        if isinstance(nbest, str | os.PathLike):
            count = _spool(map_blocks(rerank, nbest, settings, verbatim=verbatim), spool, settings)
            if count is None and (str(nbest) == "-" or not Path(nbest).is_file()):
                advice = "sort it by id (sort -s -n), or pass a file"
                raise RerankError(f"{display_name(nbest)}: the ids are out of order; {advice}")
        if count is None:  # Lists in memory, several files, or ids out of order: all at once.
            lists = read_lists(nbest, settings=settings, distinct=False, verbatim=verbatim)
            count = _spool([rerank(lists)], spool, settings) or 0
        if inputs.count and settings.output == "best":
            spool.write(b"\n" * (inputs.count - count))
        spool.seek(0)
        copyfileobj(spool, file)


def _output(model: Model, lists: Lists, settings: ApplySettings) -> np.ndarray:
    lists = (
        replace(lists, text=without_markup(lists.text, settings.remove))
        if not model.corpus
        else lists
    )
    if settings.output == "best":
        return best_lines(lists, model.best_rows(lists, settings.decode))
    return WRITERS[settings.output](lists, model.scores(lists, settings.decode), settings.top).data


def _spool(blocks: Iterable[Block], spool: IO[bytes], settings: ApplySettings) -> int | None:
    """Start the output afresh. Returns the last id plus one, or None if the ids ever go back."""
    spool.seek(0)
    spool.truncate()
    next_id = 0
    for ids, output in blocks:
        if ids[0] < next_id:
            return None
        spool.write(b"\n" * int(ids[0] - next_id) * (settings.output == "best"))
        spool.write(output.data)
        next_id = int(ids[-1]) + 1
    return next_id
