"""Each system, sample or run beside the model: how it scores alone, and what the model owes it."""

from dataclasses import replace

import numpy as np

from rerank.data import Lists, Texts
from rerank.features.agreement import are_runs, column_of, rows_of, rule_for, voice_columns
from rerank.features.annotator import Annotator
from rerank.features.spec import OF_VOICES, FeatureSpec
from rerank.formats.trec import RANK
from rerank.metrics import TextMetric
from rerank.scorers import Model


def rule_scores(lists: Lists) -> dict[str, np.ndarray]:
    """The usual untrained rule first."""
    names = ["fusion", "rrf"] if are_runs(lists) else [rule_for(lists)]
    return voice_columns(lists, {name: FeatureSpec.parse(name) for name in names}, {})


def system_scores(lists: Lists) -> dict[str, np.ndarray]:
    """−∞ for the others' rows. A system with several rows in a list picks by the rule among
    them."""
    systems = lists.inputs.systems
    if are_runs(lists):
        scores = {name: column_of(lists, name + RANK) for name in systems}
    elif np.bincount(lists.row_ids * len(systems) + lists.extras["system"]).max() > 1:
        rule = FeatureSpec.parse(rule_for(lists))
        scores = voice_columns(
            lists, {s: replace(rule, options={"system": s}) for s in systems}, {}
        )
    else:
        scores = dict.fromkeys(systems, np.zeros(lists.rows))
    return {name: np.where(rows_of(lists, name), own, -np.inf) for name, own in scores.items()}


def statistics_with_gaps(lists: Lists, scores: np.ndarray) -> np.ndarray:
    """Where every row of a list has −∞, the output counts as empty."""
    list_statistics = lists.list_statistics(scores)
    if (gaps := np.maximum.reduceat(scores, lists.offsets[:-1]) == -np.inf).any():
        if isinstance(lists.metric, TextMetric):
            empty = Lists.from_rows(lists.ids[gaps], Texts.from_lines(b"\n" * gaps.sum()))
            list_statistics[gaps] = lists.metric.statistics(empty, lists.inputs.references)
        else:
            list_statistics[gaps] *= np.arange(lists.metric.width) == lists.metric.size_column
    return list_statistics


def system_worth(lists: Lists, model: Model, annotator: Annotator) -> dict[str, float]:
    """The score that the model loses without each voice, if its weights stay as they are."""
    specs = annotator.for_weights(model.added).specs
    specs = {label: spec for label, spec in specs.items() if spec.kind in OF_VOICES}
    bare, whole, worth = lists.without(specs), lists.score(model.row_scores(lists)), {}
    for name in lists.inputs.systems:
        rest = _without(bare, name)
        rest = rest.with_columns(voice_columns(rest, specs, annotator.utilities))
        worth[name] = whole - rest.score(model.row_scores(rest))
    return worth


def _without(lists: Lists, system: str) -> Lists:
    if are_runs(lists):
        zeros = dict.fromkeys([system, system + RANK], np.zeros(lists.rows))
        return lists.without(zeros).with_columns(zeros)
    own = rows_of(lists, system)
    is_alone = (lists.means(own) == 1).repeat(lists.sizes)
    return lists.take(np.flatnonzero((own == 0) | is_alone))
