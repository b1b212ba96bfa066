import numpy as np
import pytest

import rerank
from helpers import DEV, INI, dataset_of, made_up, telling_sparse
from rerank.training.methods import mert
from rerank.training.optimisers.state import State


def test_a_single_climb_ends_above_the_top_of_the_smoothed_score():
    smooth, exact = (
        rerank.train(*DEV, init=INI, shrink=False, **options).scores["training"]["trained"].score
        for options in ({"penalty": 0.2}, {"method": "mert", "restarts": 0})
    )
    assert exact > smooth


@pytest.mark.parametrize("seed", range(3))
def test_it_never_ends_below_its_start_and_keeps_the_sparse_weights(seed):
    dataset = dataset_of(*made_up(seed, lists=30, sparse=telling_sparse))
    sparse = np.random.default_rng(seed).normal(size=len(dataset.head.sparse.names))
    start = State(np.append(np.ones(3), sparse))
    best = max(mert.steps(dataset, start, mert.Options()), key=lambda own: own.notes["score"])
    [again] = mert.steps(dataset, best, mert.Options(restarts=0))
    assert again.score(dataset) >= best.score(dataset) > start.score(dataset)
    assert again.weights[3:] == pytest.approx(sparse)
