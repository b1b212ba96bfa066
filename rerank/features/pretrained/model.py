"""What scoring with any Hugging Face model needs: loading it, its precision, and its batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from rerank.errors import RerankError, quoted
from rerank.features.pretrained.hub import (
    Float32Linear,
    by_length,
    has_onednn,
    is_8_bit,
    read_config,
    read_model,
    read_tokenizer,
)
from rerank.features.pretrained.int8 import Int8Linear
from rerank.features.pretrained.linear import Maker, OneDnnLinear, called_layers, replace_layers
from rerank.features.pretrained.origin import Origin
from rerank.runtime.devices import on_host

Encoded = TypeVar("Encoded")

_BATCH_TOKENS, _BATCH_TOKENS_CUDA = 1024, 16_384
_TOLERANCE = 1e-3  # Between two ways to compute a short text's score in float32


class Pretrained(ABC, Generic[Encoded]):
    """Scores one list at a time. It is loaded and checked on the host, in float32."""

    loader: Any
    joins_lists = False  # Whether `encode` may be given several lists as one
    gives_log_probabilities = True  # Or else logits

    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        self.name, self.options = name, options
        self.device, self.reduced, self.pads = torch.device("cpu"), False, True
        self.encoding = Lock()  # A tokeniser keeps the settings of a call in itself.
        self.tokenizer, self.model = self.read(Origin(name, options.get("revision")))
        self.model.requires_grad_(False)
        self.config = self.model.config.get_text_config()
        for module in list(self.model.modules()):
            for key, child in module.named_children():
                if isinstance(child, NewGELUActivation):  # The same function, as one operation
                    setattr(module, key, nn.GELU("tanh"))

    def read(self, origin: Origin) -> tuple[Any, Any]:
        """The tokeniser and the model."""
        config = read_config(origin)
        return read_tokenizer(origin), read_model(origin, self.loader, config)

    @abstractmethod
    def encode(self, givens: Sequence[str], texts: Sequence[str]) -> Encoded:
        """The tokens of a list. Either side may be a single string, which then serves each row."""

    @abstractmethod
    def scores(self, rows: Encoded) -> np.ndarray:
        """Unlike `encode`, this may run in several threads at once."""

    def parts(self, rows: Encoded) -> Iterator[tuple[np.ndarray | slice, Encoded]]:
        """Pieces that threads may score apart, each with the places of its rows."""
        yield slice(None), rows

    @abstractmethod
    def check(self, reduced: bool) -> None:
        """Keep only the fast paths that agree with a plain forward pass."""

    def prepare(self, device: torch.device, reduced: bool) -> None:
        """If `reduced`, matrices are multiplied in bfloat16, and the residual stream stays in
        float32. They shrink first, because the device may have room for no more."""
        # Weights that are made in inference mode could not be used once they have moved.
        with torch.no_grad(), called_layers(self.model) as called:
            self.check(reduced)
        names = [
            n
            for n, own in self.model.named_modules()
            if own in called and "forward" not in vars(own)
        ]
        called.clear()
        dtype = torch.bfloat16 if reduced else torch.float32
        if is_8_bit(self.options, device):
            self.convert(names, Int8Linear)
        elif has_onednn(device) and (not reduced or torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            self.convert(names, partial(OneDnnLinear, dtype=dtype))
        for module in self.model.modules() if reduced else ():
            if isinstance(module, nn.Linear | Conv1D) and not isinstance(module, Float32Linear):
                # New parameters, since an embedding may share the old ones.
                for key, values in list(module.named_parameters(recurse=False)):
                    setattr(module, key, nn.Parameter(values.bfloat16(), False))
        self.model.to(device)
        self.device, self.reduced = device, reduced

    def convert(self, names: list[str], make: Maker) -> None:
        """Put a CPU's quicker layers in the place of these linear ones."""
        replace_layers(self.model, names, make)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The part of torch's state that each thread has for itself."""
        autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=self.reduced)
        with torch.inference_mode(), autocast:
            yield

    @property
    def batch_tokens(self) -> int:
        return _BATCH_TOKENS_CUDA if self.device.type == "cuda" else _BATCH_TOKENS

    def in_batches(self, score: Callable[[list[int]], Tensor], lengths: np.ndarray) -> np.ndarray:
        """`score` of rows of like length, or of single rows if padding would change a score."""
        batches = list(by_length(lengths, self.batch_tokens if self.pads else 0))
        # Fetching a result waits for the device, so it is done once.
        scores = on_host(torch.cat([score(batch.tolist()) for batch in batches]))
        return scores[np.concatenate(batches).argsort()]

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def padded(self, sequences: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """[sequences, longest]: the tokens, and whether each is real."""
        tokens = self.tensor(pad_sequence(list(map(torch.tensor, sequences)), True, -1))
        real = tokens >= 0
        return tokens.where(real, getattr(self.config, "pad_token_id", None) or 0), real

    def require_room(self, texts: Sequence[str], lengths: np.ndarray) -> None:
        limit = getattr(self.config, "max_position_embeddings", None) or 0
        if 0 < limit < lengths.max():
            text = quoted(texts[int(lengths.argmax()) % len(texts)])
            raise RerankError(f"the model takes {limit} tokens, but {text} needs {lengths.max()}")

    def refuse(self, *keys: str) -> None:
        if given := [key for key in keys if key in self.options]:
            raise RerankError(f"{given[0]}= does not apply to this kind of model")


def agrees(fast: Callable[[], np.ndarray], plain: np.ndarray) -> bool:
    try:
        return np.allclose(fast(), plain, rtol=1e-6, atol=_TOLERANCE)
    except Exception:  # Each architecture has its own way to refuse an input.
        return False


def lengths_of(sequences: Sequence[list[int]]) -> np.ndarray:
    return np.array(list(map(len, sequences)))
