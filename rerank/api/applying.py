"""`apply`: rerank lists with a model."""

from dataclasses import replace
from io import BytesIO
from typing import IO, Any

import numpy as np

from rerank.api.inputs import (
    Lines,
    ListsLike,
    ModelLike,
    as_model,
    as_sentences,
    as_trained,
    with_annotator,
)
from rerank.api.options import refuse_unused, require_used
from rerank.api.streaming import write_blocks
from rerank.errors import RerankError, listed
from rerank.formats.ranked import WRITERS, best_lines
from rerank.lists import Lists
from rerank.metrics.tokenize import without_markup
from rerank.ragged import argmax
from rerank.scorers.model import Model
from rerank.settings import ApplySettings


def apply(
    model: ModelLike | None,
    nbest: ListsLike,
    *,
    source: Lines | None = None,
    domains: Lines | None = None,
    **options: Any,
) -> list[str]:
    """The best text for each sentence id from 0, and "" where there is no list.

    `source` gives the number of inputs, in case the last ones have no list. A model with domains
    routes by it, unless `domains` labels each input. `options` are fields of `ApplySettings`; with
    `output`, the lines are those of that form. Without a model, rows rank by the sum of `feature`.
    """
    output = BytesIO()
    write_reranked(model, nbest, output, source=source, domains=domains, **options)
    return output.getvalue().decode().split("\n")[:-1]


def write_reranked(
    model: ModelLike | None,
    nbest: ListsLike,
    file: IO[bytes],
    *,
    source: Lines | None = None,
    domains: Lines | None = None,
    settings: ApplySettings | None = None,
    **options: Any,
) -> None:
    """Rerank block by block, in bounded memory. Nothing is written if the input has a fault."""
    settings, named = with_annotator(ApplySettings, settings, options)
    loaded = None if model is None else as_model(model)
    settings, named = as_trained(settings, named, filter(None, [loaded]))
    annotator = named.for_weights(loaded.added) if loaded else named
    if not (loaded or named):
        raise RerankError("apply needs --model, or a --feature to rank by")
    if unused := [own for own in named.recipes.values() if own not in annotator.recipes.values()]:
        raise RerankError(f"the model has no weight for {listed(unused)}; train with the feature")

    require_used(settings, annotator)
    is_ranking = settings.output in ("nbest", "jsonl", "trec")
    refuse_unused(
        settings,
        {"top": ("--output nbest, jsonl or trec", is_ranking), "gains": ("metrics", False)},
    )

    def reranked(lists: Lists) -> np.ndarray:
        ranker = loaded or Model.of_features(lists, list(named.recipes))
        clean = replace(lists, text=without_markup(lists.text, settings.remove))
        # Corpus weights need the text as it was decoded.
        scores = ranker.row_scores(lists if ranker.corpus else clean, settings.decode)
        if settings.output == "best":
            return best_lines(clean, argmax(scores, lists.offsets))
        return WRITERS[settings.output](clean, scores, settings.top).data

    write_blocks(
        reranked,
        nbest,
        file,
        as_sentences(source, domains),
        annotator,
        settings,
        verbatim=settings.output == "nbest" or bool(loaded and loaded.corpus),
        filler=b"\n" * (settings.output == "best"),
    )
