"""Scores neither depend on the caller's torch settings nor change them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def torch_defaults(threads: int) -> Iterator[None]:
    """Set the part of torch's state that threads share, and then give the caller's back."""
    backends: Any = torch.backends
    multipliers = backends.cuda.matmul, backends.mkldnn.matmul
    precisions = [multiplier.fp32_precision for multiplier in multipliers]
    before, dtype = torch.get_num_threads(), torch.get_default_dtype()
    try:
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float32)
        for multiplier in multipliers:
            multiplier.fp32_precision = "ieee"
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_num_threads(before)
        torch.set_default_dtype(dtype)
        for multiplier, precision in zip(multipliers, precisions, strict=True):
            multiplier.fp32_precision = precision
