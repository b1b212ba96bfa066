"""`annotate`: add features to lists."""

from typing import IO, Any

import numpy as np

from rerank.api.inputs import Lines, ListsLike, as_sentences, read_annotated, with_annotator
from rerank.api.options import require_used
from rerank.api.streaming import write_blocks
from rerank.errors import RerankError
from rerank.features.annotator import Annotator
from rerank.formats.annotated import annotated_lines
from rerank.lists import Lists
from rerank.parallel import limited_to
from rerank.settings import FeatureSettings


def annotate(nbest: ListsLike, *, source: Lines | None = None, **options: Any) -> Lists:
    """The lists with more columns. `options` are fields of `FeatureSettings`.

    `feature` holds names, such as "lm:distilbert/distilgpt2", and functions that take a list's
    texts and its source line, and give a number for each text.
    """
    settings, annotator = _prepared(None, options)
    with limited_to(settings.threads):
        return read_annotated(nbest, as_sentences(source, None), annotator, settings)


def write_annotated(
    nbest: ListsLike,
    file: IO[bytes],
    *,
    source: Lines | None = None,
    settings: FeatureSettings | None = None,
    **options: Any,
) -> None:
    """Annotate block by block. Lists whose format has no place for a name become JSON lines."""
    settings, annotator = _prepared(settings, options)

    def annotated(lists: Lists) -> np.ndarray:
        # A line holds only what its file had, so columns from score files need JSON too.
        in_place = bool(lists.verbatim) and not (settings.scores or settings.gains)
        return annotated_lines(lists, annotator.missing(lists), in_place).data

    inputs = as_sentences(source, None)
    write_blocks(annotated, nbest, file, inputs, annotator, settings, verbatim=True, annotate=False)


def _prepared(
    settings: FeatureSettings | None, options: dict[str, Any]
) -> tuple[FeatureSettings, Annotator]:
    settings, annotator = with_annotator(FeatureSettings, settings, options)
    if not annotator:
        raise RerankError("annotate needs --feature")
    require_used(settings, annotator)
    return settings, annotator
