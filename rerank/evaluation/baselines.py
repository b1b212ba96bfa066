"""Ways to rank that need no training, for models to be compared with."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from rerank.data import Lists, argmax
from rerank.features.agreement import are_runs, column_of
from rerank.features.annotator import Annotator
from rerank.features.rules import own_scores, rules_for
from rerank.features.spec import FeatureSpec, spec_of
from rerank.scorers import Model

Ranker = Callable[[Lists], np.ndarray]  # Gives each row a score


def is_decoded(lists: Lists) -> bool:
    """Whether the format is one in which a decoder gives its rows in order."""
    return "total" in lists.extras or "rank" in lists.extras


def trained_rules(lists: Lists, models: Collection[Model]) -> list[FeatureSpec]:
    """The rules that these models' training began from."""
    labels = []
    for model in models:
        if "verdict" in model.about:
            labels.append(model.about.get("rule"))
        elif model.about and not is_decoded(lists):  # Older models began from their first rule.
            labels.append(next((label for label in model.added if spec_of(label).is_rule), None))
    return [spec_of(label) for label in labels if label]


def usual_rules(lists: Lists) -> list[FeatureSpec]:
    rules = rules_for(lists)
    return rules if are_runs(lists) else rules[:1]


def rule_rankers(rules: Collection[FeatureSpec], annotator: Annotator) -> dict[str, Ranker]:
    """By name. Of two rules with one name, the first counts."""
    rankers: dict[str, Ranker] = {}
    for rule in rules:
        rankers.setdefault(rule.name, partial(_by_rule, annotator.for_weights([rule.label])))
    return rankers


def score_ends(lists: Lists) -> dict[str, dict[str, float]]:
    """The ways to take the best of N: for each of the few scores that came with the rows, the name
    of each end, and the weight that ranks by it."""
    return {
        label: {f"highest {label}": 1.0, f"lowest {label}": -1.0} for label in own_scores(lists)
    }


def score_rankers(lists: Lists) -> dict[str, Ranker]:
    """Best-of-N by each score, from whichever end does better, unless that is the first-best."""
    rankers: dict[str, Ranker] = {}
    for label, ends in score_ends(lists).items():
        own = {name: partial(_by_score, label, sign) for name, sign in ends.items()}
        name = list(own)[np.argmax([lists.score(rank(lists)) for rank in own.values()])]
        if (argmax(own[name](lists), lists.offsets) != lists.offsets[:-1]).any():
            rankers[name] = own[name]
    return rankers


def _by_score(label: str, sign: float, lists: Lists) -> np.ndarray:
    return sign * column_of(lists, label)


def _by_rule(annotator: Annotator, lists: Lists) -> np.ndarray:
    [label] = annotator.specs
    return column_of(lists if label in lists.layout else annotator.missing(lists), label)
