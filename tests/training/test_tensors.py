import numpy as np
import pytest
import torch

import rerank
from helpers import made_up, problem_of, telling_sparse
from rerank import Settings
from rerank.scorers.mlp import Mlp
from rerank.training.batches import whole_batches
from rerank.training.problem import Step
from rerank.training.trainable import Trainable
from second_device import DEVICE, SecondDevice

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def watch(monkeypatch):
    for module in ("batches", "trainable"):
        monkeypatch.setattr(f"rerank.training.{module}.device_for", lambda settings: DEVICE)
    with SecondDevice() as mode:
        yield mode


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_batches_give_the_scores_and_gradient_of_a_dense_matrix(device):
    problem = problem_of(*made_up(lists=25, rows=(1, 9), sparse=telling_sparse))
    features = np.hstack([problem.dense, problem.sparse.split_off(problem.sparse.names)[0]])
    weights, settings = (
        np.random.default_rng(0).normal(size=features.shape[1]),
        Settings(device=device),
    )
    scorer, [batch] = Trainable(problem, weights, settings), whole_batches(problem, settings)
    scores = scorer(batch)[batch.mask]
    assert problem.scores(Step(weights)) == pytest.approx(features @ weights)
    assert scores.tolist() == pytest.approx(
        batch.padded(features @ weights)[batch.mask].tolist(), abs=1e-4
    )
    gradient = torch.cat(torch.autograd.grad(scores.square().sum() / 2, scorer.trained()))
    assert gradient.tolist() == pytest.approx(features.T @ features @ weights, rel=1e-3, abs=1e-3)


def test_one_long_list_does_not_pad_the_others():
    problem = problem_of(*made_up(lists=200, rows=2))
    rows = np.concatenate([np.arange(398), np.full(5000, 398)])
    problem = problem.regroup(rows, np.append(np.arange(0, 400, 2), len(rows)))
    assert sum(
        batch.dense[..., 0].numel() for batch in whole_batches(problem, Settings())
    ) < 3 * len(rows)


@pytest.mark.parametrize("method", ["expected-gain", "perceptron", "ndcg", "likelihood", "pro"])
@pytest.mark.parametrize("scorer", ["linear", "mlp"])
def test_no_tensor_is_made_without_naming_its_device(method, scorer, watch):
    data, options = (
        made_up(lists=20, rows=(2, 9), sparse=telling_sparse),
        {"penalty": 1, "epochs": 1},
    )
    rerank.train(*data, method=method, scorer=scorer, device="cpu", **options)
    assert watch.operations > 100


@pytest.mark.parametrize("sharded", [False, True])
def test_domains_and_shards_keep_to_the_device_too(sharded, watch):
    source = [f"{'ab'[number % 2]} c" for number in range(40)]
    options = {"memory": 0} if sharded else {"source": source, "clusters": 2, "mixture": True}
    rerank.train(*made_up(lists=40), device="cpu", penalty=1, epochs=1, **options)
    assert watch.operations > 100


def test_the_second_device_catches_a_stray_tensor():
    with SecondDevice():
        moved = torch.ones(2).to(DEVICE)
        with pytest.raises(AssertionError, match="two devices"):
            moved + torch.ones(2)
        with pytest.raises(AssertionError, match="numpy"):
            moved.numpy()


@needs_cuda
def test_the_network_agrees_with_the_cpu():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(2, 5, 7, 3, generator=generator)
    network = Mlp.random(3, 4, 0)
    network.output.data += 1
    expected = network(*inputs)
    torch.testing.assert_close(network.cuda()(*inputs.cuda()).cpu(), expected)


@needs_cuda
@pytest.mark.parametrize("scorer", ["linear", "mlp"])
@pytest.mark.parametrize("method", ["expected-gain", "perceptron", "ndcg", "likelihood", "pro"])
def test_cuda_trains_as_well_as_the_cpu_and_repeats(method, scorer):
    data = made_up(rows=(2, 20), sparse=telling_sparse)
    cpu, cuda, again = (
        rerank.train(*data, method=method, scorer=scorer, device=device, penalty=1)
        for device in ("cpu", "cuda", "cuda")
    )
    assert cuda.scores["training"]["trained"].score == pytest.approx(
        cpu.scores["training"]["trained"].score, abs=1
    )
    assert cuda.model.weights == again.model.weights
