"""`evaluate`: how the first-best, some models and the oracle score."""

from typing import Any

import numpy as np

from rerank.api.inputs import (
    Lines,
    ListsLike,
    ModelLike,
    ReferencesLike,
    as_model,
    as_sentences,
    as_settings,
    judge,
    name_of,
    read_lists,
    with_sentences,
)
from rerank.evaluation.scores import Evaluation
from rerank.parallel import limited_to
from rerank.settings import Decode, MetricSettings


def evaluate(
    nbest: ListsLike,
    references: ReferencesLike | None = None,
    *models: ModelLike,
    source: Lines | None = None,
    domains: Lines | None = None,
    decode: Decode = "max-derivation",
    settings: MetricSettings | None = None,
    **options: Any,
) -> Evaluation:
    """Score "first-best", each model and "oracle". `options` are fields of `MetricSettings`.

    A model from a file is named by its path; others are "model", "model 2" and so on.
    """
    settings = as_settings(MetricSettings, settings, options)
    with limited_to(settings.threads):
        loaded = [as_model(model) for model in models]
        # Equal rows may be different derivations, whose probabilities add.
        verbatim = any(model.corpus for model in loaded)
        lists = read_lists(
            nbest, settings=settings, distinct=decode == "max-derivation", verbatim=verbatim
        )
        judged = judge(with_sentences(lists, as_sentences(source, domains)), references, settings)
        scores = {"first-best": np.zeros(lists.rows)}
        for number, (given, model) in enumerate(zip(models, loaded, strict=True), start=1):
            name = name_of(given, "model")
            name = f"{name} {number}" if name in scores or name == "oracle" else name
            # Beside models with domains, one without has no use for their labels.
            own = judged.lists if model.domains.weights else judged.lists.without_labels()
            scores[name] = model.scores(own, decode)
        return Evaluation.of(judged, scores)
