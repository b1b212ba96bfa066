"""From logits to log-probabilities, over the whole vocabulary or a shortlist of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

# Logits turned to float32 at once. On a CPU, this many stay in its cache.
_CHUNK, _CHUNK_CUDA = 400_000, 1 << 25

_shortlist: ContextVar[Tensor | None] = ContextVar("shortlist", default=None)


def log_probabilities(logits: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    """log softmax(logits)[places, targets], without a float32 copy of all [places, vocabulary]."""
    rows = max(1, (_CHUNK_CUDA if logits.is_cuda else _CHUNK) // logits.shape[1])
    normalisers = torch.cat([_log_sums(part.float()) for part in logits.split(rows)])
    return logits[places, targets] - normalisers[places]


def _log_sums(logits: Tensor) -> Tensor:
    """logsumexp is several passes, where log_softmax is one kernel."""
    return logits.amax(-1) - logits.log_softmax(-1).amax(-1)


@contextmanager
def shortlisted(tokens: Tensor | None) -> Iterator[None]:
    """In this thread, a `ShortlistHead` gives only these logits."""
    token = _shortlist.set(tokens)
    try:
        yield
    finally:
        _shortlist.reset(token)


class ShortlistHead(nn.Module):
    """In place of a model's last layer. A shortlist is sorted, and starts with the first `common`
    tokens, so that those are a linear layer like any other."""

    def __init__(self, weight: Tensor, bias: Tensor | None, common: int) -> None:
        super().__init__()
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        self.common = _linear(weight[:common], bias[:common])
        self.weight, self.bias = nn.Parameter(weight, False), nn.Parameter(bias, False)
        self.count = common

    def forward(self, states: Tensor) -> Tensor:
        tokens = _shortlist.get()
        rare = slice(self.count, None) if tokens is None else tokens[self.count :]
        others = nn.functional.linear(states, self.weight[rare], self.bias[rare])
        return torch.cat([self.common(states), others], -1)


def allow_shortlists(model: Any, head: nn.Linear, common: int) -> None:
    bias: Tensor | None = head.bias
    if hasattr(model, "final_logits_bias") and bias is None:  # BART and Marian add it later.
        bias, model.final_logits_bias = model.final_logits_bias[0], torch.zeros(())
    name = next(name for name, own in model.named_modules() if own is head)
    model.set_submodule(name, ShortlistHead(head.weight, bias, common))


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = nn.Parameter(weight, False), nn.Parameter(bias, False)
    return layer
