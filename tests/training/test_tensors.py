import numpy as np
import pytest
import torch

import rerank
from helpers import Small, dataset_of, made_up, scaled, telling_sparse
from rerank.scorers.batch import batches_of
from rerank.scorers.mlp import Anchors, Mlp
from rerank.training.gradient import Trainable
from rerank.training.method import MethodOptions
from rerank.training.state import State
from second_device import DEVICE, SecondDevice

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def watch(monkeypatch):
    for module in ("training.gradient", "training.networks", "domains.adjustment"):
        monkeypatch.setattr(f"rerank.{module}.device_for", lambda settings: DEVICE)
    with SecondDevice() as mode:
        yield mode


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_batches_give_the_scores_and_gradient_of_a_dense_matrix(device):
    dataset = dataset_of(*made_up(lists=25, rows=(1, 9), sparse=telling_sparse))
    lists = dataset.whole.load()
    features = np.hstack([lists.dense, lists.sparse.split_off(lists.sparse.names)[0]])
    weights = np.random.default_rng(0).normal(size=features.shape[1])
    scorer = Trainable(dataset, State(weights), MethodOptions(device=device))
    [batch] = batches_of(lists, scorer.device)
    scores = scorer(batch)[batch.mask]
    assert State(weights).scores(dataset.whole) == pytest.approx(features @ weights)
    assert scores.tolist() == pytest.approx(
        batch.padded(features @ weights)[batch.mask].tolist(), abs=1e-4
    )
    gradient = torch.cat(torch.autograd.grad(scores.square().sum() / 2, scorer.parameters))
    assert gradient.tolist() == pytest.approx(features.T @ features @ weights, rel=1e-3, abs=1e-3)


def test_one_long_list_does_not_pad_the_others():
    rows = np.concatenate([np.arange(398), np.full(5000, 398)])
    lists = scaled(*made_up(lists=200, rows=2)).take(rows)
    assert sum(batch.mask.numel() for batch in batches_of(lists, torch.device("cpu"))) < 3 * len(
        rows
    )


@pytest.mark.parametrize("method", ["expected-gain", "perceptron", "ndcg", "likelihood", "pro"])
@pytest.mark.parametrize("scorer", ["linear", "mlp"])
def test_no_tensor_is_made_without_naming_its_device(method, scorer, watch):
    data, options = (
        made_up(lists=20, rows=(2, 9), sparse=telling_sparse),
        {"penalty": 1, "epochs": 1},
    )
    rerank.train(*data, method=method, scorer=scorer, device="cpu", **options)
    assert watch.operations > 100


@pytest.mark.parametrize("method", ["expected-gain", "perceptron", "ndcg"])
def test_a_module_and_its_batches_go_to_the_device(method, watch):
    module = Small()
    module.layers[0] = torch.nn.Linear(3, 16)
    rerank.train(*made_up(lists=20), method=method, scorer=module, device="cpu", epochs=1)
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
    lists, _ = made_up(lists=5)
    network = Mlp.random(Anchors.of(lists.dense[:9], np.ones(3), np.eye(3)), 4, 0)
    network.output.data += 1
    expected = network(batch := rerank.collate(list(lists)))
    torch.testing.assert_close(network.cuda()(batch.to("cuda")).cpu(), expected)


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
