"""What features and the encoder share: a model's identity, its precision, and its failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rerank.errors import RerankError, option
from rerank.runtime.devices import has_fast_bfloat16


class Float32Linear(nn.Linear):
    """For a last layer. In bfloat16 a score near 8 steps by 0.06, so that close rows would tie."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def last_layer(model: nn.Module) -> nn.Linear:
    return [module for module in model.modules() if isinstance(module, nn.Linear)][-1]


def is_reduced(precision: str, device: torch.device) -> bool:
    return precision == "bfloat16" or (precision == "auto" and has_fast_bfloat16(device))


def token_limit(model: Any, tokenizer: Any) -> int:
    """RoBERTa numbers its positions from after the padding token."""
    padding = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", -1)
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 30)
    return min(tokenizer.model_max_length, positions - padding - 1)


def revision(name: str) -> str:
    """What changes when the model does."""
    from huggingface_hub import hf_hub_download

    if Path(name).is_dir():
        files = ((path.name, path.stat()) for path in sorted(Path(name).iterdir()))
        return str([(file, own.st_size, own.st_mtime_ns) for file, own in files])
    # The hub keeps each revision in a folder named after its commit.
    return Path(hf_hub_download(name, "config.json")).parent.name


def cache_folder(given: str | None) -> Path:
    from platformdirs import user_cache_path

    return Path(given or user_cache_path("rerank"))


@contextmanager
def silently() -> Iterator[None]:
    """transformers reports at length on what is either harmless or becomes an error of ours."""
    from transformers import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def failing(subject: str, what: str, reduced: bool = True) -> Iterator[None]:
    """Turn any failure into one line."""
    subject = subject.replace("\n", "\\n")
    try:
        yield
    except ModuleNotFoundError as error:
        raise RerankError(f"{subject} needs {error.name}: pip install 'rerank[lm]'") from None
    except RerankError as error:
        message = str(error)
        raise RerankError(f"{subject}: " * (not message.startswith(subject)) + message) from None
    except torch.OutOfMemoryError:
        smaller = "a smaller model" if reduced else option("precision", "bfloat16")
        advice = f"try {smaller}, or {option('device', 'cpu')}"
        raise RerankError(f"{subject}: the GPU is out of memory; {advice}") from None
    except Exception as error:  # The hub, the file formats and each model have their own.
        cause = str(error).strip().partition("\n")[0]
        raise RerankError(f"{subject}: {what}: {cause}") from error
