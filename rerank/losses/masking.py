import math

import torch
from torch import Tensor


def masked(values: Tensor, mask: Tensor | None, fill: float = -math.inf) -> Tensor:
    """By default, padding never wins a maximum and has no probability."""
    return values if mask is None else values.where(mask, fill)


def logits(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Padding has no probability, but stays finite, so that a list with no real row has no NaN."""
    return masked(scores, mask, torch.finfo(scores.dtype).min)
