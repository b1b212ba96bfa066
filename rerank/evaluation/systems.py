"""Each system or run beside the model: how it scores alone, and what the model owes it."""

from collections.abc import Callable

import numpy as np

from rerank.data import Lists, Texts, owners
from rerank.evaluation.subsets import Subsets
from rerank.features.agreement import are_runs, rows_of, run_ranking, voter_columns
from rerank.features.rules import rules_for
from rerank.formats.fusion import RANK
from rerank.metrics import TextMetric


def system_scores(lists: Lists) -> dict[str, np.ndarray]:
    """−∞ for the others' rows. A system with several rows in a list picks by the rule among
    them."""
    systems = lists.inputs.systems
    if are_runs(lists):
        return {name: run_ranking(lists, name) for name in systems}
    scores = dict.fromkeys(systems, np.zeros(lists.rows))
    if samples_per_system(lists).max() > 1 and (rules := rules_for(lists)):
        specs = {name: rules[0].with_options(system=name) for name in systems}
        scores = voter_columns(lists, specs, {})
    return {name: np.where(rows_of(lists, name), own, -np.inf) for name, own in scores.items()}


def samples_per_system(lists: Lists) -> np.ndarray:
    """For each list and each system that has rows in it, how many."""
    return np.unique(system_groups(lists), return_counts=True)[1]


def system_groups(lists: Lists) -> np.ndarray:
    """For each row, a number that it shares with its system's others in its list. They rise from
    list to list."""
    return owners(lists.offsets) * len(lists.inputs.systems) + lists.extras["system"].astype(int)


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


def scores_without(subsets: Subsets, rank: Callable[[Lists], np.ndarray]) -> dict[str, float]:
    """The corpus score without each system, if the way to `rank` stays as it is."""
    scores = {}
    for name in subsets.bare.inputs.systems:
        rest = subsets.annotated(_without(subsets.bare, name))
        scores[name] = rest.score(rank(rest))
    return scores


def _without(lists: Lists, system: str) -> Lists:
    if are_runs(lists):
        zeros = dict.fromkeys([system, system + RANK], np.zeros(lists.rows))
        return lists.without(zeros).with_columns(zeros)
    own = rows_of(lists, system)
    is_alone = (lists.means(own) == 1).repeat(lists.sizes)
    return lists.take(np.flatnonzero((own == 0) | is_alone))
