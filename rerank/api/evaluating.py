"""`evaluate`: how the first-best, some models and the oracle score, and how surely they differ."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from rerank.api.inputs import (
    Lines,
    ListsLike,
    ModelLike,
    ReferencesLike,
    as_model,
    as_sentences,
    judge,
    name_of,
    read_annotated,
    with_annotator,
)
from rerank.errors import RerankError, listed
from rerank.evaluation.scores import ORACLE, Evaluation
from rerank.features.annotator import Annotator
from rerank.metrics import metric_of
from rerank.metrics.judged import Judged
from rerank.metrics.mismatch import reference_mismatch
from rerank.parallel import limited_to
from rerank.scorers.model import Model
from rerank.settings import EvaluateSettings

log = logging.getLogger("rerank")

FIRST_BEST = "first-best"


def evaluate(
    nbest: ListsLike,
    references: ReferencesLike | None = None,
    *models: ModelLike,
    source: Lines | None = None,
    domains: Lines | None = None,
    settings: EvaluateSettings | None = None,
    **options: Any,
) -> Evaluation:
    """Score "first-best", each model and "oracle". `options` are fields of `EvaluateSettings`.

    A model from a file is named by its path; others are "model", "model 2" and so on. Further
    metrics, as in `metric="bleu,chrf"`, are in the result's `other_metrics`. A `feature` that no
    model weighs is scored as a system of its own.
    """
    settings, annotator = with_annotator(EvaluateSettings, settings, options)
    named: dict[str, Model] = {}
    for number, given in enumerate(models, start=1):
        name = name_of(given, "model")
        named[f"{name} {number}" if name in (*named, FIRST_BEST, ORACLE) else name] = as_model(
            given
        )
    with limited_to(settings.threads):
        judged = read_for(named.values(), nbest, references, source, domains, annotator, settings)
        for label, recipe in annotator.recipes.items():
            if not any(label in model.added for model in named.values()):
                named[str(recipe)] = Model.of_features(judged[0].lists, [label])
        return compare(judged, named, settings)


def read_for(
    models: Collection[Model],
    nbest: ListsLike,
    references: ReferencesLike | None,
    source: Lines | None,
    domains: Lines | None,
    annotator: Annotator,
    settings: EvaluateSettings,
) -> list[Judged]:
    """The lists as these models need them, judged by each metric."""
    # Equal rows may be different derivations, whose probabilities add.
    distinct, verbatim = settings.decode == "max-derivation", any(model.corpus for model in models)
    annotator = annotator.including(label for model in models for label in model.added)
    inputs = as_sentences(source, domains)
    lists = read_annotated(nbest, inputs, annotator, settings, distinct=distinct, verbatim=verbatim)
    metrics = [
        metric_of(structs.replace(settings, metric=name)) for name in settings.metric.split(",")
    ]
    # References may be a pipe, so the first metric that needs them reads them for all.
    first = judge(lists, references, max(metrics, key=lambda metric: metric.needs_references))
    if cause := reference_mismatch(first):
        log.warning("%s", cause)
    return [
        first if metric is first.metric else Judged.of(lists, first.references, metric)
        for metric in metrics
    ]


def compare(
    judged: Sequence[Judged], models: Mapping[str, Model], settings: EvaluateSettings
) -> Evaluation:
    lists = judged[0].lists
    scores = {FIRST_BEST: np.zeros(lists.rows)}
    for name, model in models.items():
        # To a model without domains, labels only split the results.
        scores[name] = model.scores(
            lists if model.domains.weights else lists.without_labels(), settings.decode
        )
    if settings.baseline not in scores:
        raise RerankError(f"baseline: choose from {listed(scores)}")
    first, *others = (
        Evaluation.of(
            own,
            scores,
            samples=settings.samples,
            seed=settings.seed,
            baseline=settings.baseline,
            by_domain=True,
        )
        for own in judged
    )
    return replace(first, other_metrics=others)
