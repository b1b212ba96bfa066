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
    normalisers = torch.cat([part.float().logsumexp(-1) for part in logits.split(rows)])
    return logits[places, targets] - normalisers[places]


@contextmanager
def shortlisted(tokens: Tensor | None) -> Iterator[None]:
    """In this thread, a model that was given to `allow_shortlists` has only these logits."""
    token = _shortlist.set(tokens)
    try:
        yield
    finally:
        _shortlist.reset(token)


def allow_shortlists(model: Any, head: nn.Linear, common: int) -> None:
    """A shortlist is sorted, and starts with the first `common` tokens."""
    if hasattr(model, "final_logits_bias") and head.bias is None:  # BART and Marian add it later.
        head.bias = nn.Parameter(model.final_logits_bias[0], False)
        model.final_logits_bias = torch.zeros(())

    def logits(states: Tensor, tokens: slice | Tensor) -> Tensor:
        bias = None if head.bias is None else head.bias[tokens]
        return nn.functional.linear(states, head.weight[tokens], bias)

    def forward(states: Tensor) -> Tensor:
        if (tokens := _shortlist.get()) is None:
            return logits(states, slice(None))
        # Only the rare tokens' weights have to be copied.
        return torch.cat([logits(states, slice(common)), logits(states, tokens[common:])], -1)

    head.forward = forward  # type: ignore[assignment]
