"""The features that a search tries, as the lists suggest them."""

from dataclasses import dataclass, replace

import numpy as np

from rerank.data import Dataset, Lists, Sparse, column_names, offsets_of
from rerank.features.agreement import are_runs
from rerank.features.rules import MOST_SCORES, answer_features, length_for, rules_for
from rerank.features.spec import PREFIX, FeatureSpec, spec_of
from rerank.runtime.kernels import kernel
from rerank.training.prepare.order import totals_give_order
from rerank.training.prepare.voters import PUNCTUATION, rule_labels, voter_features

RANK = FeatureSpec("rank")
_FEWEST_LISTS = 3  # An n-gram that is in fewer would only learn them by heart.


@dataclass(frozen=True)
class Candidates:
    dense: list[FeatureSpec]  # For every plan
    ngrams: list[FeatureSpec]
    logarithms: list[FeatureSpec]  # In place of the lists' own columns, against heavy tails
    quantiles: list[FeatureSpec]  # Beside those, for columns whose scale differs by list
    are_many: bool  # Whether rows are described by many columns, as in learning to rank

    @classmethod
    def of(cls, dataset: Dataset, is_ordered: bool, with_voters: bool) -> "Candidates":
        lists, dense, ngrams = dataset.whole.load(), [], []
        named = list(map(spec_of, rule_labels(lists.layout)))
        rules = list({rule.label: rule for rule in (*named, *rules_for(lists))}.values())
        has_text = any(rule.kind == "mbr" for rule in rules)
        own = [n for n in column_names(lists.layout) if not n.startswith(PREFIX)]
        logarithms, quantiles = ([FeatureSpec(k, n) for n in own] for k in ("log", "quantile"))
        are_many = len(own) > MOST_SCORES and not (are_runs(lists) or "total" in lists.extras)
        if has_text:
            dense, ngrams = [length_for(lists)], [FeatureSpec("ngrams", "2"), PUNCTUATION]
        if is_pooled(dataset):  # A row's place among the others says nothing about new lists.
            return cls(dense, ngrams, logarithms, [], are_many)
        dense = [*rules, *dense, *([RANK] if is_ordered else [])]
        dense += answer_features(lists)
        dense += voter_features(dataset, rules) if with_voters else []
        return cls(dense, ngrams, logarithms, quantiles, are_many)


def is_pooled(dataset: Dataset) -> bool:
    """Whether lists hold the rows of several runs of a decoder."""
    return "total" in dataset.head.extras and not totals_give_order(dataset)


def without_rare(lists: Lists, first: int) -> Lists:
    """Without those of the sparse columns from `first` on that few lists have."""
    sparse = lists.sparse
    is_kept = _lists_with_each(sparse.columns, sparse.offsets[lists.offsets], len(sparse.names))
    is_kept = (is_kept >= _FEWEST_LISTS) | (np.arange(len(is_kept)) < first)
    entries, numbers = is_kept[sparse.columns], np.cumsum(is_kept, dtype=np.int32) - 1
    names = [sparse.names[column] for column in np.flatnonzero(is_kept).tolist()]
    columns, values = numbers[sparse.columns[entries]], sparse.values[entries]
    return replace(
        lists, sparse=Sparse(offsets_of(entries)[sparse.offsets], columns, values, names)
    )


@kernel
def _lists_with_each(columns: np.ndarray, offsets: np.ndarray, width: int) -> np.ndarray:
    counts, last_list = np.zeros(width, np.int64), np.full(width, -1)
    for index in range(len(offsets) - 1):
        for column in columns[offsets[index] : offsets[index + 1]]:
            counts[column] += last_list[column] != index
            last_list[column] = index
    return counts
