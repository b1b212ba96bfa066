"""A trust region. Lists say little about weights far from those that made them."""

from dataclasses import replace

import numpy as np

from rerank.lists import Lists
from rerank.scorers.model import Model
from rerank.training.scaling import Scaling
from rerank.training.sentinels import without_sentinels
from rerank.weights import Weights


def within_reach(old: Weights, new: Model, pool: Lists, degrees: float) -> tuple[Model, float]:
    """`new`, turned back towards `old` until they are at most `degrees` apart; and that angle.

    Angles are between dense weights times their features' deviations, so units do not matter.
    """
    lists = pool.with_dense(new.weights.layout)
    scaling = Scaling.of(without_sentinels(lists), old)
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
        own = Weights.from_vector(weights.vector(lists) + change, lists.layout, lists.sparse.names)
        return Weights(own.dense, weights.sparse | own.sparse)

    # Domains keep their offsets from the global weights.
    domains = replace(new.domains, weights={n: moved(w) for n, w in new.domains.weights.items()})
    return replace(new, weights=moved(new.weights), domains=domains), degrees
