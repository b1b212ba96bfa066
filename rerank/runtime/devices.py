"""Where torch computes."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rerank.errors import RerankError

# Products in one pass over the lists. The CPU finishes a smaller job in about the seconds that it
# takes to import torch and start CUDA.
_GPU_WORK = 1e8


def uses_gpu(settings: Any, work: float = math.inf) -> bool:
    """For a small job, `auto` does not even import torch."""
    if settings.device == "cpu" or (settings.device == "auto" and work < _GPU_WORK):
        return False
    if settings.device == "auto" and "torch" not in sys.modules and not _has_driver():
        return False
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        raise RerankError("device: CUDA is not available here")
    return torch.cuda.is_available()


def _has_driver() -> bool:
    """On Linux, a GPU shows as a file: NVIDIA's, AMD's, or that of Windows's subsystem."""
    files = "/dev/nvidiactl", "/dev/kfd", "/dev/dxg"
    return sys.platform != "linux" or any(map(os.path.exists, files))


def device_for(settings: Any, work: float = math.inf) -> Any:
    import torch

    return torch.device("cuda" if uses_gpu(settings, work) else "cpu")


def is_gpu(device: Any) -> bool:
    """Whether steps should be few and large."""
    return str(device) != "cpu"


def free_memory(settings: Any, work: float = math.inf) -> float:
    """Bytes on the GPU; the CPU sets no limit of its own."""
    if not uses_gpu(settings, work):
        return math.inf
    import torch

    return torch.cuda.mem_get_info()[0]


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
