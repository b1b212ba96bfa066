"""The structured perceptron (Collins 2002), as a loss."""

from torch import Tensor

from rerank.losses.masking import masked


def perceptron_loss(
    scores: Tensor, gains: Tensor, *, mask: Tensor | None = None, by_gap: bool = False
) -> Tensor:
    """score(predicted) − score(target), where the target is the top-scoring row of highest gain.

    For a linear model, a gradient step of size 1 is w += f(target) − f(predicted). Ties go to the
    first row, so that there is a step even when all scores are zero. With `by_gap`, a mistake
    counts in proportion to the gain that it loses.
    """
    ranked, gains = masked(scores.detach(), mask), masked(gains, mask)
    predicted = ranked.argmax(-1, keepdim=True)
    target = masked(ranked, gains == gains.amax(-1, keepdim=True)).argmax(-1, keepdim=True)
    scores, gains = masked(scores, mask, 0), masked(gains, mask, 0)
    loss = scores.gather(-1, predicted) - scores.gather(-1, target)
    if by_gap:
        loss = loss * (gains.gather(-1, target) - gains.gather(-1, predicted))
    return loss.squeeze(-1)
