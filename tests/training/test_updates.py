"""The compiled update rules, against worked examples and plain NumPy."""

import numpy as np
import pytest
from numba import njit

from helpers import TOY_GAINS, TOY_WEIGHTS, dataset_of, made_up, telling_sparse, toy_kernel_features
from rerank.metrics.bleu import Bleu
from rerank.training.kernels import margin
from rerank.training.kernels.pairs import sample_pairs
from rerank.training.methods import adagrad
from rerank.training.methods.perceptron import target_gains


@njit
def update(*arguments):
    return margin.update(*arguments)


@njit
def background_gains(*arguments):
    margin.background_gains(*arguments)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ((1.0, 0.0, 0.0), [0.02, 0.74]),
        ((1.0, 1.0, 1.0), [-0.08, 0.54]),
        ((0.01, 0.0, 0.0), [0.48, 0.51]),
        ((0.01, 0.01, 1.0), [0.47, 0.49]),
    ],
)
def test_margin_then_spread(limits, expected):
    features, state = toy_kernel_features(), margin.Memory.of(TOY_WEIGHTS, 9)
    scores = features[0] @ TOY_WEIGHTS
    hope, loss, spread = update(features, 0, scores, TOY_GAINS, margin.Limits(*limits), state, 3)
    assert (hope, loss, spread) == pytest.approx((1, 1.2, 1.5))
    assert state.weights == pytest.approx(expected)
    # The mean of three steps without a change and this one.
    assert state.weights - state.timed_changes / 4 == pytest.approx(
        (3 * TOY_WEIGHTS + expected) / 4
    )


def test_mira_gain():
    statistics, gains = np.array([[4, 4, 3, 3, 2, 2, 1, 1, 5]], np.float32), np.empty(1)
    judge = Bleu().compiled(), statistics, Bleu.size_column, 100.0
    background_gains(judge, 0, np.ones(9), np.empty(9), gains)
    assert gains[0] == pytest.approx(4.912385)


def test_adagrad_step():
    rule, state = adagrad.Rule(0.02, 0.1, 0, 0.0), adagrad.Memory.of(TOY_WEIGHTS)
    loss, steps = adagrad.descend(toy_kernel_features(), np.array([[1, 0]]), 1, rule, state, 0)
    assert [loss, *state.weights] == pytest.approx([0.974077, 0.48, 0.52], abs=1e-6)
    adagrad.settle_all(rule, state, steps)
    assert state.weights == pytest.approx([0.478393, 0.516787], abs=1e-6)


def test_lazy_l1_equals_eager_l1():
    dataset = dataset_of(*made_up(lists=30, sparse=telling_sparse))
    scaled, gains = dataset.whole.load(), dataset.gains(dataset.whole)
    pairs = sample_pairs(scaled, gains, 4, np.random.default_rng(0)).reshape(-1, 2)
    pairs = pairs[pairs[:, 0] >= 0]
    sparse, _ = scaled.sparse.split_off(scaled.sparse.names)
    features = np.hstack([scaled.dense, sparse])
    rule, state = adagrad.Rule(0.1, 0.02, 3), adagrad.Memory.of(np.zeros(features.shape[1]))
    _, steps = adagrad.descend((scaled.dense, scaled.sparse.arrays), pairs, 5, rule, state, 0)
    adagrad.settle_all(rule, state, steps)

    weights, squares = np.zeros((2, features.shape[1]))
    for first in range(0, len(pairs), 5):
        differences = features[pairs[first : first + 5, 0]] - features[pairs[first : first + 5, 1]]
        gradient = -differences.T @ (1 / (1 + np.exp(differences @ weights)))
        squares += gradient**2
        rates = rule.rate / (np.sqrt(squares) + rule.epsilon)
        weights -= rates * gradient
        weights[3:] = (np.sign(weights) * (np.abs(weights) - rule.l1 * rates).clip(min=0))[3:]
    assert state.weights == pytest.approx(weights, abs=1e-9)
    assert 0 < np.count_nonzero(weights[3:]) < np.count_nonzero(squares[3:])


def test_pairs_are_ordered_and_within_a_list():
    dataset = dataset_of(*made_up(lists=30, rows=(1, 9)))
    scaled, gains = dataset.whole.load(), dataset.gains(dataset.whole)
    pairs = sample_pairs(scaled, gains, 6, np.random.default_rng(0))
    lists, _ = np.nonzero(pairs[..., 0] >= 0)
    found = pairs[pairs[..., 0] >= 0]
    assert len(found) > 30
    assert (gains[found[:, 0]] > gains[found[:, 1]]).all()
    assert (
        (scaled.offsets[lists, None] <= found) & (found < scaled.offsets[lists + 1, None])
    ).all()


def test_bold_local_and_hybrid_targets():
    lists, [references] = made_up(lists=20, rows=4)
    dataset = dataset_of(lists, [references])
    exact = (np.array(lists.text.strings()) == np.repeat(references, 4)).reshape(20, 4)
    reachable = exact.any(axis=1)
    local, bold, hybrid = (
        target_gains(u, dataset, dataset.whole).reshape(20, 4) for u in ("local", "bold", "hybrid")
    )
    assert 0 < reachable.sum() < 20
    assert np.array_equal(bold, exact)
    assert np.array_equal(hybrid, np.where(reachable[:, None], exact, local))
