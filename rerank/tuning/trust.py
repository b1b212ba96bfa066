"""A trust region. Lists say little about weights far from those that made them."""

from dataclasses import replace

import numpy as np

from rerank.data import Dataset, Lists, Weights
from rerank.data.sentinels import without_sentinels
from rerank.scorers import Model
from rerank.training.prepare.scaling import Scaling


def within_reach(old: Weights, new: Model, pool: Lists, degrees: float) -> tuple[Model, float]:
    """`new`, turned back towards `old` until they are at most `degrees` apart; and that angle.

    Angles are between dense weights times their features' deviations, so units do not matter.
    """
    lists = pool.with_dense(new.weights.layout)
    scaling = Scaling.of(Dataset.of(without_sentinels(lists)), old)
    deviation = scaling.deviation[: scaling.width]
    vectors = [weights.named_for(lists.layout).vector(lists) for weights in (old, new.weights)]
    before, after = (vector[: scaling.width] * deviation for vector in vectors)
    sizes = np.linalg.norm(before), np.linalg.norm(after)
    if not all(sizes):
        return new, 90.0
    angle = float(np.arccos(np.clip(before @ after / (sizes[0] * sizes[1]), -1, 1)))
    limit = np.radians(degrees)
    if angle <= limit:
        return new, float(np.degrees(angle))

    # The point on the arc from old to new, at the new weights' size.
    sine = max(np.sin(angle), 1e-9)
    arc = (
        np.sin(angle - limit) / sine * sizes[1] / sizes[0] * vectors[0]
        + np.sin(limit) / sine * vectors[1]
    )
    change = np.where(scaling.deviation > 0, arc - vectors[1], 0)

    def moved(weights: Weights) -> Weights:
        turned = Weights.from_vector(
            weights.vector(lists) + change, lists.layout, lists.sparse.names
        )
        return Weights(turned.dense, weights.sparse | turned.sparse)

    # Domains keep their offsets from the global weights.
    by_name = {name: moved(weights) for name, weights in new.domains.by_name.items()}
    changes: dict = {"weights": moved(new.weights)} | ({"by_name": by_name} if by_name else {})
    return replace(new, scorer=replace(new.scorer, **changes)), degrees
