import math

from torch import Tensor


def masked(values: Tensor, mask: Tensor | None, fill: float = -math.inf) -> Tensor:
    """By default, padding never wins a maximum and has no probability."""
    return values if mask is None else values.where(mask, fill)
