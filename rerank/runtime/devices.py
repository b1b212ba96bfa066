"""Where torch computes."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rerank.errors import RerankError


def device_for(settings: Any) -> Any:
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        raise RerankError("device: CUDA is not available here")
    cuda = settings.device != "cpu" and torch.cuda.is_available()
    return torch.device("cuda" if cuda else "cpu")


def free_memory(settings: Any) -> float:
    """Bytes on the GPU; the CPU sets no limit of its own."""
    import torch

    return torch.cuda.mem_get_info()[0] if device_for(settings).type == "cuda" else torch.inf


def has_fast_bfloat16(device: Any) -> bool:
    """Elsewhere it is emulated, and slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


@contextmanager
def isolated() -> Iterator[None]:
    """Run with torch's defaults, whatever the caller has set, and leave the caller's as it was."""
    if "torch" not in sys.modules:
        yield
        return
    import torch

    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, threads)
        stack.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield
