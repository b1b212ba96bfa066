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
    as_trained,
    judge,
    name_of,
    read_annotated,
    store_among,
    with_annotator,
)
from rerank.api.options import require_used
from rerank.errors import RerankError, listed
from rerank.evaluation.scores import FIRST_BEST, ORACLE, Evaluation
from rerank.features.annotator import Annotator
from rerank.metrics import Metric, metric_of
from rerank.metrics.judged import Judged
from rerank.metrics.mismatch import reference_mismatch
from rerank.parallel import limited_to
from rerank.scorers.model import Model
from rerank.settings import EvaluateSettings
from rerank.stores.store import Store

log = logging.getLogger("rerank")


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
        needed = annotator.for_weights(n for model in named.values() for n in model.added).recipes
        for label, recipe in annotator.recipes.items():
            if recipe not in needed.values():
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
    settings, annotator = as_trained(settings, annotator, models)
    annotator = annotator.including(label for model in models for label in model.added)
    store = Store.open(folder) if (folder := store_among(nbest)) else None
    metrics = _metrics(settings, models, store)
    require_used(settings, annotator, *metrics)
    inputs = as_sentences(source, domains)
    lists = read_annotated(nbest, inputs, annotator, settings, distinct=distinct, verbatim=verbatim)
    if store and not references:
        known = replace(store.whole(), lists=lists)
        return [
            known
            if metric.signature(len(known.references)) == known.signature
            else Judged.of(lists, known.references, metric)
            for metric in metrics
        ]
    # References may be a pipe, so the first metric that needs them reads them for all.
    leading = max(metrics, key=lambda metric: metric.needs_references)
    first = judge(lists, references, leading)
    if cause := reference_mismatch(first):
        log.warning("%s", cause)
    return [
        first if metric is leading else Judged.of(lists, first.references, metric)
        for metric in metrics
    ]


def _metrics(
    settings: EvaluateSettings, models: Collection[Model], store: Store | None
) -> list[Metric]:
    """What the settings leave open is as the models were judged, or else as the store was."""
    signatures = [model.about["metric"] for model in models if "metric" in model.about]
    signatures = signatures or [store.manifest.metric if store else ""]
    names = settings.metric.split(",") if settings.metric else [None]
    each = (metric_of(structs.replace(settings, metric=n), s) for n in names for s in signatures)
    return list(dict.fromkeys(each))


def compare(
    judged: Sequence[Judged], models: Mapping[str, Model], settings: EvaluateSettings
) -> Evaluation:
    lists = judged[0].lists
    scores = {FIRST_BEST: np.zeros(lists.rows)}
    for name, model in models.items():
        # To a model without domains, labels only split the results.
        scores[name] = model.row_scores(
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
