"""Where torch computes, and with which settings."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

import numpy as np

from rerank.errors import RerankError, option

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

    if not uses_gpu(settings, work):
        return torch.device("cpu")
    # By number, since in any other thread plain "cuda" is the first GPU.
    return torch.device("cuda", torch.cuda.current_device())


def is_gpu(device: Any) -> bool:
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
def within_gpu_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError):
            raise RerankError(f"the GPU is out of memory; try {option('device', 'cpu')}") from None
        raise


def on_host(values: Any) -> np.ndarray:
    """A tensor as float64, which some devices lack."""
    return values.detach().cpu().double().numpy()


def reseed(seed: int, device: Any) -> None:
    """Seed the host and this device. `torch.manual_seed` would seed all the caller's GPUs."""
    import torch

    torch.default_generator.manual_seed(int(seed))
    if device.type == "cuda":
        torch.cuda.manual_seed(int(seed))


@contextmanager
def seeded(seed: int, device: Any) -> Iterator[None]:
    """Draw random numbers from `seed`, and leave the caller's as they were. A job on the CPU does
    not start CUDA, which may be unable to."""
    import torch

    gpus = [torch.cuda.current_device()] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        reseed(seed, device)
        yield


@contextmanager
def isolated(threads: int | None = None) -> Iterator[None]:
    """Compute in true float32 and with torch's defaults, whatever the caller has set, and leave the
    caller's settings as they were. Calls may nest, and overlap in any threads."""
    if "torch" not in sys.modules:
        yield
        return
    import torch

    with _PROCESS_SETTINGS, ExitStack() as stack:
        stack.callback(_use_threads, before := torch.get_num_threads())
        _use_threads(threads or before)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def _use_threads(count: int) -> None:
    import torch

    if count != torch.get_num_threads():  # Setting it empties oneDNN's cache of kernels.
        torch.set_num_threads(count)


class _ProcessSettings:
    """What torch keeps for all threads: the first to come sets it, and the last restores it."""

    def __init__(self) -> None:
        self.lock, self.users, self.undo = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self._pin()
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()

    def _pin(self) -> None:
        import torch

        def change(read: Callable[[], Any], write: Callable[[Any], object], value: object) -> None:
            if (before := read()) != value:
                self.undo.callback(write, before)
                write(value)

        backends: Any = torch.backends
        for own in backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv:
            self.undo.callback(setattr, own, "fp32_precision", own.fp32_precision)
            own.fp32_precision = "ieee"
        # The older switch, which torch refuses to read while it disagrees with the newer ones
        change(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest")
        change(torch.get_default_dtype, torch.set_default_dtype, torch.float32)
        # cuDNN plans attention anew for each shape, and nearly every list has its own.
        change(backends.cuda.cudnn_sdp_enabled, backends.cuda.enable_cudnn_sdp, False)


_PROCESS_SETTINGS = _ProcessSettings()
