"""Boosted regression trees. scikit-learn fits them, and plain arrays hold them."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rerank.data import Lists, Weights
from rerank.runtime.kernels import kernel
from rerank.runtime.threads import over_ranges, thread_count
from rerank.scorers.base import Archive, Saved, Scorer, require_sound

# Small trees on few features each, since lists seldom number more than thousands
_SHAPE = {"max_iter": 40, "learning_rate": 0.15, "max_leaf_nodes": 8, "min_samples_leaf": 40}
_SHAPE |= {"max_features": 0.3, "max_bins": 63, "early_stopping": False}


@dataclass(frozen=True, kw_only=True)
class Trees(Scorer):
    """Each array but `roots` has an entry for every node of every tree."""

    roots: np.ndarray
    columns: np.ndarray  # The dense column that a node tests; −1 for a leaf
    values: np.ndarray  # Its threshold, or a leaf's score
    children: np.ndarray = field(repr=False)  # [nodes, 2]: at or below the threshold, and above

    @classmethod
    def fit(cls, lists: Lists, gains: np.ndarray, seed: int) -> Self:
        """They predict how far a row's gain is from its list's mean."""
        from sklearn.ensemble import HistGradientBoostingRegressor
        from threadpoolctl import threadpool_limits

        model = HistGradientBoostingRegressor(**_SHAPE, random_state=seed % 2**32)
        with threadpool_limits(thread_count(), "openmp"):
            model.fit(lists.dense, lists.centred(gains))
        trees = [tree.nodes for [tree] in model._predictors]  # It has no public way to its nodes.
        sizes, nodes = [len(tree) for tree in trees], np.concatenate(trees)
        roots, is_leaf = np.cumsum([0, *sizes[:-1]]), nodes["is_leaf"].astype(bool)
        return cls(
            roots=roots,
            columns=np.where(is_leaf, -1, nodes["feature_idx"]).astype(np.int64),
            values=np.where(is_leaf, nodes["value"], nodes["num_threshold"]),
            children=np.column_stack([nodes["left"], nodes["right"]])
            + roots.repeat(sizes)[:, None],
        )

    def scores(self, lists: Lists) -> np.ndarray:
        scores, nodes = np.zeros(lists.rows), (self.columns, self.values, self.children)
        dense = np.ascontiguousarray(lists.dense)
        over_ranges(
            lambda i, j: _walk(dense[i:j], self.roots, *nodes, scores[i:j]), lists.rows, 20_000
        )
        return scores

    def export_obstacle(self) -> str:
        return "trees have no weight vector"

    @classmethod
    def loaded(cls, weights: Weights, sharpness: float, saved: Saved, archive: Archive) -> Self:
        """Kernels check no bounds, and a child before its parent could make a loop."""
        trees = super().loaded(weights, sharpness, saved, archive)
        count, indices = trees.values.size, (trees.roots, trees.columns, trees.children)
        shapes = trees.columns.shape, trees.values.shape, trees.children.shape, trees.roots.ndim
        are_whole = all(own.dtype == np.int64 for own in indices) and trees.values.dtype == float
        require_sound(are_whole and shapes == ((count,), (count,), (count, 2), 1), "fields")
        inner = np.flatnonzero(trees.columns >= 0)
        children, width = trees.children[inner], sum(weights.layout.values())
        require_sound(
            ((children > inner[:, None]) & (children < count)).all()
            and ((trees.roots >= 0) & (trees.roots < count)).all()
            and (trees.columns < width).all(),
            "fields",
        )
        return trees


@kernel
def _walk(
    dense: np.ndarray,
    roots: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    children: np.ndarray,
    scores: np.ndarray,
) -> None:
    for row in range(len(dense)):
        for node in roots:
            while columns[node] >= 0:
                node = children[node, int(dense[row, columns[node]] > values[node])]
            scores[row] += values[node]
