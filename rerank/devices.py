"""Where torch computes."""

import torch

from rerank.errors import RerankError
from rerank.settings import FeatureSettings


def device_for(settings: FeatureSettings) -> torch.device:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise RerankError("device: CUDA is not available here")
    cuda = settings.device != "cpu" and torch.cuda.is_available()
    return torch.device("cuda" if cuda else "cpu")


def free_memory(settings: FeatureSettings) -> float:
    """Bytes on the GPU; the CPU sets no limit of its own."""
    return torch.cuda.mem_get_info()[0] if device_for(settings).type == "cuda" else torch.inf


def has_fast_bfloat16(device: torch.device) -> bool:
    """Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
