import math
from functools import partial

import pytest
import torch

from helpers import TOY_FEATURES, TOY_GAINS, TOY_WEIGHTS
from rerank import losses
from rerank.metrics.bleu import bleu

FEATURES, GAINS = torch.tensor(TOY_FEATURES).double(), torch.tensor(TOY_GAINS)
GRADED = 2 ** torch.tensor([1.0, 2, 0]).double() - 1
LOSSES = {
    "expected": losses.expected_gain_loss,
    "entropy": lambda scores, gains, **mask: losses.entropy(scores, **mask),
    "likelihood": losses.likelihood_loss,
    "perceptron": losses.perceptron_loss,
    "perceptron by gap": partial(losses.perceptron_loss, by_gap=True),
    "approx": losses.approx_ndcg_loss,
    "approx@3": partial(losses.approx_ndcg_loss, cutoff=3),
    "lambda": losses.lambda_loss,
    "lambda@3": partial(losses.lambda_loss, cutoff=3),
}


def on_toy(loss, gains, weights=TOY_WEIGHTS):
    weights = torch.tensor(weights, dtype=torch.float64, requires_grad=True)
    value = loss(FEATURES @ weights, gains)
    return [value.item(), *torch.autograd.grad(value, weights)[0].tolist()]


@pytest.mark.parametrize(
    ("loss", "gains", "expected"),
    [
        (losses.expected_gain_loss, GAINS, [-0.435976, 0.244842, -0.187681]),
        (LOSSES["entropy"], GAINS, [0.884452]),
        (losses.likelihood_loss, torch.tensor([0.0, 1, 1]), [0.853544, 1.252924, -0.364637]),
        (losses.perceptron_loss, GAINS, [0.5, 2, -1]),  # A step leads to (−1.5, 1.5).
        (losses.approx_ndcg_loss, GRADED, [-0.763925]),
        (partial(losses.lambda_loss, mu=0), GRADED, [0.342337]),
        (losses.lambda_loss, GRADED, [4.151313]),
    ],
)
def test_worked_examples(loss, gains, expected):
    assert on_toy(loss, gains)[: len(expected)] == pytest.approx(expected, abs=1e-6)


def test_a_second_perceptron_step_changes_nothing():
    assert on_toy(losses.perceptron_loss, GAINS, [-1.5, 1.5]) == [0, 0, 0]


def test_corpus_bleu_of_expected_statistics():
    statistics = torch.tensor([[[4.0, 4, 3, 3, 2, 2, 1, 1, 5], [4, 5, 2, 4, 1, 3, 0, 2, 5]]])
    loss = losses.expected_corpus_loss(torch.zeros(1, 2), statistics, bleu)
    assert loss.item() == pytest.approx(-53.4174, abs=1e-4)


def test_lambdarank_with_a_cutoff_equals_the_sum_over_all_pairs():
    scores, gains = torch.rand(2, 12, generator=torch.Generator().manual_seed(0)).double()
    ranks = scores.argsort(descending=True).argsort().tolist()
    discounts = [(rank < 4) / math.log2(rank + 2) for rank in ranks]
    ideal = sum(gain / math.log2(rank + 2) for rank, gain in enumerate(gains.topk(4).values))
    expected = sum(
        abs(discounts[i] - discounts[j])
        * (gains[i] - gains[j])
        * math.log2(1 + math.exp(scores[j] - scores[i]))
        for i in range(12)
        for j in range(12)
        if gains[i] > gains[j]
    )
    assert losses.lambda_loss(scores, gains, cutoff=4, mu=0).item() == pytest.approx(
        expected / ideal
    )


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("scale", [1, 1e6])
def test_padding_changes_nothing(name, scale):
    scores, gains = torch.rand(2, 4, 6, generator=torch.Generator().manual_seed(1)).double()
    sizes = [6, 4, 2, 1]
    mask = torch.arange(6) < torch.tensor(sizes)[:, None]
    scores = (scale * scores).where(mask, math.nan).requires_grad_()
    padded = LOSSES[name](scores, gains.where(mask, math.nan), mask=mask)
    alone = torch.stack([LOSSES[name](scores[i, :n], gains[i, :n]) for i, n in enumerate(sizes)])
    torch.testing.assert_close(padded, alone)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), scores)[0] for x in (padded, alone)))


@pytest.mark.parametrize("name", LOSSES)
def test_lists_without_gain_have_finite_gradients(name):
    scores = torch.tensor([0.0, 1, 2], requires_grad=True)
    LOSSES[name](scores, torch.zeros(3)).backward()
    assert scores.grad.isfinite().all()


@pytest.mark.parametrize("name", ["approx@3", "lambda@3"])
def test_a_cutoff_avoids_all_pairs(name):
    scores = torch.linspace(0, 1, 500_000)  # All pairs would need a terabyte.
    assert LOSSES[name](scores, scores) < LOSSES[name](-scores, scores)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_stays_on_its_device_and_never_waits_for_the_host(name):
    """Meta tensors have no values, so reading one fails, as does mixing in a CPU tensor."""
    scores, gains = torch.rand(2, 4, 6, device="meta", requires_grad=True)
    value = LOSSES[name](scores, gains.detach(), mask=gains > 0.5)
    assert torch.autograd.grad(value.sum(), scores)[0].is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", LOSSES)
def test_cuda_agrees_with_the_cpu(name):
    inputs = torch.rand(2, 4, 6, generator=torch.Generator().manual_seed(2))
    mask, results = torch.arange(6) < torch.tensor([6, 4, 2, 1])[:, None], []
    for device in ("cpu", "cuda"):
        scores, gains = inputs[0].to(device).requires_grad_(), inputs[1].to(device)
        value = LOSSES[name](scores, gains, mask=mask.to(device))
        results.append([value.cpu(), torch.autograd.grad(value.sum(), scores)[0].cpu()])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_a_list_with_no_real_row_gives_zero(name):
    scores = torch.randn(2, 4, generator=torch.manual_seed(0), requires_grad=True)
    mask = torch.tensor([[True] * 4, [False] * 4])
    values = LOSSES[name](scores, torch.arange(8.0).view(2, 4), mask=mask)
    [gradient] = torch.autograd.grad(values.sum(), scores)
    assert values[1] == 0
    assert gradient[0].isfinite().all()
    assert not gradient[1].any()
