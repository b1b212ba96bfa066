"""Models side by side on the same lists."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rerank.data import Inputs, Lists, argmax
from rerank.errors import RerankError, listed
from rerank.evaluation.scores import FIRST_BEST, ORACLE, Evaluation
from rerank.evaluation.systems import rule_scores, statistics_with_gaps, system_scores, system_worth
from rerank.features.agreement import has_systems
from rerank.features.annotator import Annotator
from rerank.formats.references import ReferencesLike
from rerank.metrics import judge, judged, metrics_of, oracle_scores
from rerank.metrics.mismatch import reference_mismatch
from rerank.scorers import Model, as_trained
from rerank.settings import EvaluateSettings, refuse_unused
from rerank.storage.loading import ListsLike, Loader
from rerank.storage.store import without_version

log = logging.getLogger("rerank")


def read_for(
    models: Collection[Model],
    nbest: ListsLike,
    references: ReferencesLike | None,
    inputs: Inputs,
    settings: EvaluateSettings,
) -> tuple[list[Lists], dict[str, str]]:
    """The lists as these models need them, judged by each metric; and the names, by label, of the
    features that were asked for and that no model weighs."""
    refuse_unused(
        settings,
        {"scorer": ("a model that was trained with a module", any(m.has_module for m in models))},
    )
    settings, weighed = as_trained(settings, models), [n for model in models for n in model.added]
    annotator = (
        Annotator.of(settings).including(weighed).checked(any(m.has_encoder for m in models))
    )
    loader = Loader(nbest, settings, inputs, annotator, any(model.corpus for model in models))
    stored = loader.store.manifest.metric if loader.store else ""
    signatures = [model.about["metric"] for model in models if "metric" in model.about]
    metrics = metrics_of(settings, signatures or [stored])
    # Equal rows may be different derivations, whose probabilities add.
    lists = loader.read(distinct=settings.decode == "max-derivation")
    # References may be a pipe, so the first metric that needs them reads them for all.
    leading, results = max(metrics, key=lambda metric: metric.needs_references), {}
    for metric in sorted(metrics, key=lambda metric: metric is not leading):
        held = without_version(stored) == without_version(
            metric.signature(len(lists.inputs.references))
        )
        if loader.store and held and not (references or settings.qrels):
            results[metric] = replace(
                lists, metric=metric, statistics=loader.store.judged_by(metric).whole().statistics
            )
        elif metric is leading:
            results[metric] = judge(lists, references, metric)
        else:
            results[metric] = judged(lists, results[leading].inputs.references, metric)
    unweighed = {label: str(r) for label, r in annotator.specs.items() if label not in weighed}
    return [results[metric] for metric in metrics], unweighed


def compare(
    judged: Sequence[Lists], models: Mapping[str, Model], settings: EvaluateSettings
) -> Evaluation:
    """An input without a list counts as empty output."""
    scores, voices = _untrained(judged[0], models)
    baseline = settings.baseline or next(iter(scores))
    for name, model in models.items():
        # To a model without domains, labels only split the results.
        lists = judged[0] if model.domains.by_name else judged[0].without_labels()
        scores[name] = model.row_scores(lists, settings.decode)
    if baseline not in scores:
        raise RerankError(f"baseline: choose from {listed(scores)}")
    evaluations, warnings = [], []
    for lists in judged:
        oracle, unanswered, labels = oracle_scores(lists), lists.metric.unanswered(lists), None
        warnings.append(reference_mismatch(lists.take(argmax(oracle, lists.offsets))))
        rankings = (scores | {ORACLE: oracle}).items()
        list_statistics = {
            name: np.vstack([statistics_with_gaps(lists, values), unanswered])
            for name, values in rankings
        }
        if lists.inputs.labels:
            ids = np.append(lists.ids, lists.unanswered_ids())
            labels = np.array([*lists.inputs.labels, ""]).take(ids, mode="clip")
            labels = np.append(labels, [""] * (len(list_statistics[ORACLE]) - len(labels)))
        how = {"samples": settings.samples, "seed": settings.seed}
        evaluations.append(
            Evaluation.of(lists, list_statistics, baseline=baseline, labels=labels, **how)
        )
    if warning := next(filter(None, warnings), None):
        log.warning("%s", warning)
    if voices and (trained := next((m for m in models.values() if m.about), None)):
        lists, systems = judged[0].without_labels(), evaluations[0].systems
        for name, worth in zip(
            voices, system_worth(lists, trained, Annotator.of(settings)).values(), strict=True
        ):
            systems[name] = replace(systems[name], worth=worth)
    return replace(evaluations[0], other_metrics=evaluations[1:])


def _untrained(lists: Lists, models: Collection[str]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Scores for what models are compared with, the baseline first; and which of those are
    voices."""
    if not has_systems(lists):
        return {FIRST_BEST: np.zeros(lists.rows)}, []
    rules = rule_scores(lists)
    taken = {*rules, *models, ORACLE}
    voices = {"system " * (n in taken) + n: own for n, own in system_scores(lists).items()}
    return rules | voices, list(voices)
