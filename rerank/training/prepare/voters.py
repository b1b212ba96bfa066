"""Learning whose agreement counts: the columns for it, and how freely their weights may move.

The rule (MBR, the vote, or fusion) has a column of its own, which the penalty hardly touches. Each
voter's column is then a correction to an even share, so a strong penalty leaves just the rule.
"""

from collections.abc import Iterable

import numpy as np

from rerank.data import Dataset, Layout, Lists, owners
from rerank.features.agreement import are_runs, column_of, has_systems
from rerank.features.rules import length_for, own_scores, rules_for
from rerank.features.spec import PREFIX, FeatureSpec, added_labels, spec_of

PUNCTUATION = FeatureSpec("ngrams", "punctuation")
# A system's own agreement column already favours its rows, so a bonus for them seldom helps.
RULE_SCALE, _BONUS_SCALE, PUNCTUATION_SCALE = 5.0, 0.05, 0.4


def rule_labels(layout: Layout) -> list[str]:
    return [label for label in added_labels(layout) if spec_of(label).is_rule]


def voter_features(dataset: Dataset, rules: Iterable[FeatureSpec]) -> list[FeatureSpec]:
    """Each rule as it would be with only one system's rows, or with rows weighted by a score."""
    lists = dataset.head
    if are_runs(lists):
        return []
    systems = regular_systems(dataset)
    voters = [{"system": name} for name in systems]
    voters += [_weighing(dataset, name) for name in own_scores(lists) if "," not in name]
    specs = [rule.with_options(**voter) for rule in rules for voter in voters]
    return specs + [FeatureSpec("system", name) for name in systems]


def plain_features(dataset: Dataset, trains_sparse: bool) -> list[FeatureSpec]:
    """What training adds without a search, to lists that name systems or have a rule."""
    lists = dataset.head
    rules = list(map(spec_of, rule_labels(lists.layout)))
    if not (rules or has_systems(lists)):
        return []
    usual = rules_for(dataset.shards[0].load() if dataset.is_whole else lists)[:1]
    specs = [*(rules or usual), *voter_features(dataset, rules or usual)]
    if not has_systems(lists) or are_runs(lists) or not usual:
        return specs
    # Shards would each number the marks in their own way.
    has_marks = trains_sparse and dataset.is_whole and usual[0].argument != "exact"
    return [*specs, length_for(lists), *([PUNCTUATION] if has_marks else [])]


def regular_systems(dataset: Dataset) -> list[str]:
    """Those in at least half of the lists. One that seldom answers is no alternative to a model,
    and has too few rows for a weight of its own."""
    systems = dataset.head.inputs.systems
    if not has_systems(dataset.head):
        return []
    if are_runs(dataset.head):
        return list(systems)

    def appearances(lists: Lists) -> np.ndarray:
        pairs = np.unique(owners(lists.offsets) * len(systems) + lists.extras["system"].astype(int))
        return np.bincount(pairs % len(systems), minlength=len(systems))

    counts = dataset.summed(appearances)
    return [name for name, count in zip(systems, counts, strict=True) if 2 * count >= len(dataset)]


def scale_of(name: str) -> float:
    if name.startswith(PUNCTUATION.label):
        return PUNCTUATION_SCALE
    if name.startswith(PREFIX + "system:"):
        return _BONUS_SCALE
    return RULE_SCALE if rule_labels({name: 1}) else 1.0


def _weighing(dataset: Dataset, score: str) -> dict[str, str]:
    """A score that is never negative is taken for a reward, and any other for a log-probability."""
    negatives = dataset.summed(lambda lists: (column_of(lists, score) < 0).sum())
    return {"softmax": score} if negatives else {"weight": score}
