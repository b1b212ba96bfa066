"""The one rule for every choice: how far held-out lists support each plan.

A choice among plans is a plan too. In each fold it chooses without that fold's lists, so its own
out-of-fold score allows for the choosing.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from rerank.evaluation.significance import difference
from rerank.metrics import BaseMetric
from rerank.scorers import Scorer
from rerank.scorers.average import average
from rerank.training.folds import Fold
from rerank.training.plans import CrossValidation, Plan

_NO_SUPPORT = 2.0  # Standard errors behind the best
_CLOSE = 0.5  # The support of a plan that is one standard error behind
_MOVES = np.linspace(0, 1, 5)

Rule = Callable[[np.ndarray], np.ndarray]  # From the plans' support to their shares


def support(metric: BaseMetric, statistics: np.ndarray) -> np.ndarray:
    """From [plans, lists, statistics]: 1 for the best plan, falling in a line to 0 for one that is
    two standard errors behind it."""
    best = statistics[metric.score(statistics.sum(axis=1)).argmax()]
    gaps, errors = np.transpose([difference(metric, best, own) for own in statistics])
    behind = np.divide(gaps, errors.clip(min=1e-30), where=gaps > 0, out=np.zeros(len(gaps)))
    return (1 - behind / _NO_SUPPORT).clip(min=0)


def in_proportion(supports: np.ndarray) -> np.ndarray:
    """On a few hundred lists, which plan is best is mostly luck, and an average beats a pick."""
    return supports / supports.sum()


def first_supported(supports: np.ndarray, least: float = _CLOSE) -> np.ndarray:
    """The first plan within a standard error of the best. Put the simplest first."""
    return np.eye(len(supports))[np.argmax(supports >= least)]


most_supported: Rule = partial(first_supported, least=1.0)
first_with_any_support: Rule = partial(first_supported, least=1e-9)


def choice(validation: CrossValidation, plans: Sequence[Plan], rule: Rule, name: str = "") -> Plan:
    if len(plans) == 1 and not name:
        return plans[0]
    plans = _survivors(validation, plans)
    statistics = np.stack(list(map(validation.statistics, plans)))

    def shares(lists: np.ndarray) -> np.ndarray:
        return rule(support(validation.metric, statistics[:, lists]))

    return blend(validation, plans, shares, name)


def moved(validation: CrossValidation, origin: Plan, trained: Plan) -> Plan:
    """From `origin` towards a trained plan, as far as held-out lists support."""
    pair = origin, trained
    if not validation.is_held_out:
        return trained
    if not support(validation.metric, np.stack(list(map(validation.statistics, pair))))[0]:
        return trained
    if not validation.spread(origin):  # It only keeps the rows' order, so there is no way between.
        return choice(validation, pair, first_supported)
    steps = [blend(validation, pair, partial(_two_shares, move)) for move in _MOVES]
    return choice(validation, steps, _along_the_way)


def _along_the_way(supports: np.ndarray) -> np.ndarray:
    """All the way, if staying is more than a standard error behind."""
    return in_proportion(supports) if supports[0] >= _CLOSE else np.eye(len(supports))[-1]


def _two_shares(move: float, _: np.ndarray) -> np.ndarray:
    return np.array([1 - move, move])


def even_blend(validation: CrossValidation, plans: Sequence[Plan]) -> Plan:
    return blend(validation, plans, lambda _: np.full(len(plans), 1 / len(plans)))


def blend(
    validation: CrossValidation,
    plans: Sequence[Plan],
    shares_by: Callable[[np.ndarray], np.ndarray],
    name: str = "",
) -> Plan:
    """An average of plans, each brought to the same spread. `shares_by` gives their shares from
    the positions of the lists that it may go by."""

    @cache
    def chosen(fold: Fold, is_blind: bool) -> list[tuple[float, Plan]]:
        lists = fold.evidence
        if is_blind and validation.is_held_out and len(fold.held) < len(validation.judging):
            lists = np.setdiff1d(lists, fold.held, assume_unique=True)
        return [(s, plan) for s, plan in zip(shares_by(lists).tolist(), plans, strict=True) if s]

    def factors(parts: Sequence[tuple[float, Plan]]) -> list[float]:
        if len(parts) == 1:
            return [1.0]
        # A baseline's scale means nothing, so the fitted plans set that of the whole.
        fitted = [(share, plan) for share, plan in parts if not plan.is_baseline] or parts
        unit = np.average([validation.spread(p) for _, p in fitted], weights=[s for s, _ in fitted])
        return [share * (unit or 1) / (validation.spread(plan) or 1) for share, plan in parts]

    def make(fold: Fold) -> Scorer:
        parts = chosen(fold, False)
        return average(factors(parts), [plan.fit(fold) for _, plan in parts])

    def score(fold: Fold) -> np.ndarray:
        parts = chosen(fold, True)
        scores = (validation.fold_scores(plan, fold) for _, plan in parts)
        return sum(map(np.multiply, factors(parts), scores))  # type: ignore[return-value]

    is_baseline = all(plan.is_baseline for plan in plans)
    return Plan(name, make, score, lambda fold: chosen(fold, False), is_baseline)


def _survivors(validation: CrossValidation, plans: Sequence[Plan]) -> Sequence[Plan]:
    """Plans that have lost all support drop out: after two folds, and after the first repeat."""
    first_repeat = len(validation.folds) // validation.repeats
    for count in sorted({2, first_repeat}):
        if count < len(validation.folds) and len(plans) > 1:
            folds = validation.folds[:count]
            validation.run(plans, folds)
            statistics = np.stack([validation.statistics(plan, folds) for plan in plans])
            supports = support(validation.metric, statistics)
            plans = [
                plan for plan, own in zip(plans, supports, strict=True) if own or not plan.is_costly
            ]
    validation.run(plans)
    return plans
