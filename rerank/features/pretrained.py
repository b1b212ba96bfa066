"""What scoring with any Hugging Face model needs: loading it, its precision, and its logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from rerank.errors import RerankError, quoted
from rerank.runtime.threads import thread_count

_CACHED_LOGITS = 400_000  # As float32, this many stay in a CPU's cache.


class Pretrained:
    def __init__(self, loader: Any, name: str, device: torch.device) -> None:
        transformers.logging.disable_progress_bar()
        self.name, self.device, self.reduced = name, device, False
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self.model = loader.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        self.model.to(device).eval().requires_grad_(False)
        for module in list(self.model.modules()):
            for key, child in module.named_children():
                if isinstance(child, NewGELUActivation):  # The same function, as one operation
                    setattr(module, key, nn.GELU("tanh"))

    def reduce_precision(self) -> None:
        """Multiply matrices in bfloat16. Sums along the residual stream stay in float32."""
        head = self.model.get_output_embeddings()
        # A shift of all logits changes no probability, but GPT-2's lie near −100, where bfloat16
        # steps by 0.5. Only a model that squashes its logits would notice the shift.
        squashes = getattr(self.model.config.get_text_config(), "final_logit_softcapping", None)
        head.weight = nn.Parameter(head.weight - head.weight.mean(0) * (not squashes), False)
        for module in self.model.modules():
            if isinstance(module, nn.Linear | Conv1D):
                module.bfloat16()
        self.reduced = True

    @contextmanager
    def running(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(thread_count())
        autocast = torch.autocast(self.device.type, torch.bfloat16, enabled=self.reduced)
        try:
            with torch.inference_mode(), autocast:
                yield
        finally:
            torch.set_num_threads(before)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def require_room(self, texts: Sequence[str], sequences: Sequence[list[int]]) -> None:
        limit = getattr(self.model.config, "max_position_embeddings", None)
        lengths = list(map(len, sequences))
        if limit and max(lengths) > limit:
            text = quoted(texts[lengths.index(max(lengths))])
            raise RerankError(f"{self.name} takes {limit} tokens, but {text} has {max(lengths)}")


def log_probabilities(logits: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    """log softmax(logits)[places, targets], without a float32 copy of all [places, vocabulary]."""
    rows = len(logits) if logits.is_cuda else max(1, _CACHED_LOGITS // logits.shape[1])
    normalisers = torch.cat([part.float().logsumexp(-1) for part in logits.split(rows)])
    return logits[places, targets] - normalisers[places]
