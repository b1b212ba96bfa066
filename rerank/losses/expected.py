"""Minimum-risk losses: the metric's expectation under p = softmax(scores)."""

from collections.abc import Callable

from torch import Tensor

from rerank.losses.masking import logits, masked


def expected_gain_loss(scores: Tensor, gains: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """−Σ_i p_i · gain_i."""
    return -(logits(scores, mask).softmax(-1) * masked(gains, mask, 0)).sum(-1)


def expected_statistics(
    scores: Tensor, statistics: Tensor, *, mask: Tensor | None = None
) -> Tensor:
    """Σ_i p_i · statistics_i: [..., rows, statistics] to [..., statistics]."""
    expected = (logits(scores, mask).softmax(-1).unsqueeze(-2) @ statistics).squeeze(-2)
    return masked(expected, None if mask is None else mask.any(-1, keepdim=True), 0)


def expected_corpus_loss(
    scores: Tensor,
    statistics: Tensor,
    formula: Callable[[Tensor], Tensor],
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """−formula(expected statistics, summed over all lists): one value for the whole corpus.

    With `rerank.metrics.bleu.bleu` as the formula, this is the expected BLEU known as xBLEU.
    """
    expected = expected_statistics(scores, statistics, mask=mask)
    return -formula(expected.reshape(-1, expected.shape[-1]).sum(0))


def entropy(scores: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """−Σ_i p_i · log p_i. Subtract it from a loss to keep the softmax soft."""
    logs = logits(scores, mask).log_softmax(-1)
    return -(logs.exp() * masked(logs, mask, 0)).sum(-1)
