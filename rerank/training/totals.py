"""A differentiable sum over all parts of a corpus, in bounded memory.

A corpus metric is a function of summed statistics, so mini-batches would bias its gradient. Here
one pass finds the sum, and a second takes each part back against the derivative at that sum.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from rerank.parts import Parts

Part = TypeVar("Part")


def total(
    parts: Parts[Part], term: Callable[[Part], Tensor], parameters: Sequence[Tensor]
) -> Tensor:
    """Σ term(part), a float64 vector that depends on `parameters`. It is on the CPU, where a
    formula of a few numbers is quickest."""
    if parts.is_whole:
        return term(parts.any()).cpu()
    return _Total.apply(parts, term, *parameters)


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, parts: Parts, term: Callable, *parameters: Tensor) -> Tensor:
        values = []
        for slot in parts.slots:
            with torch.set_grad_enabled(slot.resident):
                values.append(term(slot.make()))
        context.inputs = parts, term, parameters, values
        own = torch.stack(values).sum(0).numpy(force=True) if values else 0.0
        return torch.as_tensor(sum(parts.team.gather(own)))

    @staticmethod
    def backward(context: Any, derivative: Tensor) -> tuple[Tensor | None, ...]:
        parts, term, parameters, values = context.inputs
        sizes = [parameter.numel() for parameter in parameters]
        own = parameters[0].new_zeros(sum(sizes), dtype=torch.float64)
        derivative = derivative.to(own.device)
        for slot in parts.slots:
            with torch.enable_grad():
                value = values.pop(0)
                value = value if slot.resident else term(slot.make())
            gradients = torch.autograd.grad(value, parameters, derivative, materialize_grads=True)
            own += torch.cat([gradient.flatten() for gradient in gradients])
        if parts.team.size > 1:
            own = torch.from_numpy(parts.team.total(own.numpy(force=True)))
        pieces = zip(own.split(sizes), parameters, strict=True)
        return None, None, *(piece.view_as(own).to(own) for piece, own in pieces)
