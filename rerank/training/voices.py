"""Learning whose agreement counts: the columns for it, and a prior that stays near the plain rule.

The rule (MBR, the vote, or fusion) has a column of its own, which the penalty hardly touches. Each
voice's column is then a correction to an even share, so a strong penalty leaves just the rule.
"""

from dataclasses import replace

import numpy as np

from rerank.data import Dataset, Layout, Lists, Weights, column_names
from rerank.features.agreement import are_runs
from rerank.features.annotator import Annotator
from rerank.features.recipe import PREFIX, added_labels, recipe_of, recipes_named
from rerank.metrics.judging import are_answers
from rerank.settings import Settings
from rerank.training.scaling import Scaling

# What a weight of 1 does to the scores, where the penalty is on the weights' squares
_FREEDOM = {"rule": 10.0, "mbr": 0.3, "system": 0.3, "run": 0.3, "rank": 0.3, "other": 1.0}
_MOST_SCORES = 4
EXTRA: list = []


def rule_for(lists: Lists) -> str:
    """The feature that ranks these lists without training."""
    if are_runs(lists):
        return "fusion"
    return "vote" if lists.metric.name == "accuracy" or _hold_answers(lists) else "mbr"


def _hold_answers(lists: Lists) -> bool:
    sample = lists.text.take(np.arange(min(lists.rows, 1000))).strings()
    return not lists.metric.needs_references and are_answers(sample)


def with_voices(
    dataset: Dataset, annotator: Annotator, settings: Settings
) -> tuple[Dataset, Annotator]:
    """For each rule among the features, or else the usual one, a column for every voice."""
    lists, systems = dataset.head, dataset.head.inputs.systems
    rules = [str(recipe_of(label)) for label in _rules(lists.layout)]
    if not settings.voices or not (rules or len(systems) > 1):
        return dataset, annotator
    names = rules = rules or [rule_for(lists)]
    if not are_runs(lists):
        scores = [
            n for n, width in lists.layout.items() if width == 1 and n and not n.startswith(PREFIX)
        ]
        voices = [f"system={name}" for name in systems] * (len(systems) > 1)
        voices += [f"{how}={name}" for name in scores for how in ("softmax", "weight")] * (
            len(scores) <= _MOST_SCORES
        )
        names = [*rules, *(f"{rule},{voice}" for rule in rules for voice in voices)]
        names += ["length", *(f"system:{name}" for name in systems)] * (len(systems) > 1)
    labels = [recipe.label for recipe in recipes_named(names)]
    annotator = annotator.including(labels)
    return dataset.map(annotator), annotator


def from_rule(start: Weights) -> Weights:
    """Unless there are start weights."""
    rules = _rules(start.layout)
    if not rules or any(map(any, start.dense.values())):
        return start
    return replace(start, dense=start.dense | {rules[0]: [1.0]})


def near_rule(scaling: Scaling, lists: Lists) -> Scaling:
    """Whitening would free the very differences between voices that few lists cannot settle."""
    if not _rules(lists.layout) or len(lists.inputs.systems) < 2:
        return scaling
    kinds = [_kind(name, lists) for name in column_names(lists.layout)]
    deviation = scaling.deviation[: scaling.width]
    freedom = np.array([_FREEDOM[kind] for kind in kinds])
    return replace(
        scaling, transform=np.divide(freedom, deviation, 0 * freedom, where=deviation > 0)
    )


def _rules(layout: Layout) -> list[str]:
    recipes = {label: recipe_of(label) for label in added_labels(layout)}
    return [
        label
        for label, r in recipes.items()
        if r.kind in ("mbr", "fusion", "rrf") and not r.options
    ]


def _kind(name: str, lists: Lists) -> str:
    if _rules({name: 1}):
        return "rule"
    if name.startswith(PREFIX):
        return kind if (kind := recipe_of(name).kind) in _FREEDOM else "other"
    return ("rank" if name.endswith(":rank") else "run") if are_runs(lists) else "other"
