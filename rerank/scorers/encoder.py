"""A Hugging Face encoder that scores the source and a row, as a module for `Neural`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rerank.data import offsets_of
from rerank.errors import RerankError, quoted
from rerank.features.pretrained.hub import (
    Float32Linear,
    failing,
    is_reduced,
    last_layer,
    silently,
    token_limit,
)
from rerank.features.pretrained.origin import Origin
from rerank.runtime.devices import device_for
from rerank.scorers.batch import Batch
from rerank.scorers.neural import ENCODER

# Padded tokens in one pass through the model, and in all the passes whose activations are kept
_PASS_TOKENS = {"cpu": 2048, "cuda": 16_384}
_KEPT_TOKENS = {"cpu": 8192, "cuda": 32_768}
_FEWEST_TOKENS = 8  # Room for the special tokens, and some of each text


@dataclass(frozen=True)
class Tokens:
    """Each row's inputs, end to end."""

    fields: dict[str, np.ndarray]  # The tokens and, for some models, which text each belongs to
    offsets: np.ndarray  # [rows + 1]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def padded(self, rows: np.ndarray, pad: int) -> dict[str, np.ndarray]:
        """[rows, longest] for each of the model's arguments."""
        lengths = self.lengths[rows, None]
        real = (steps := np.arange(max(1, lengths.max()))) < lengths
        places, padded = (self.offsets[rows, None] + steps)[real], {}
        for key, values in self.fields.items():
            padded[key] = np.full(real.shape, pad * (key == "input_ids"), np.int64)
            padded[key][real] = values[places]
        return padded | {"attention_mask": real.astype(np.int64)}


class Encoder(nn.Module):
    """A cross-encoder keeps its own head. Any other model gets a linear one, which starts at 0 and
    is summed over the tokens, as a metric's counts are."""

    def __init__(self, folder: str, *, saved: bool = False) -> None:
        super().__init__()
        self.subject, self.reduced = f"scorer {ENCODER}:{folder}", False
        with failing(self.subject, "cannot load the model"), silently():
            self.model, self.tokenizer = _loaded(folder, saved)
            self.revision = Origin.of(folder).revision
        last_layer(self.model).__class__ = Float32Linear
        self.eval()

    @classmethod
    def named(cls, name: str, reads_source: bool) -> "Encoder":
        """From `encoder:MODEL[,tokens=N]`."""
        found = re.fullmatch(rf"{ENCODER}:([^=]+?)(?:,tokens=([0-9]{{1,9}}))?", name)
        if not found or int(found[2] or _FEWEST_TOKENS) < _FEWEST_TOKENS:
            forms = f"{ENCODER}:MODEL or {ENCODER}:MODEL,tokens=N with N from {_FEWEST_TOKENS}"
            raise RerankError(f"scorer: expected {forms}, not {quoted(name)}")
        encoder = cls(found[1])
        limit = token_limit(encoder.model, encoder.tokenizer)
        # Both are saved with the model.
        encoder.tokenizer.model_max_length = min(limit, int(found[2] or limit))
        encoder.model.config.reads_source = reads_source
        return encoder

    def save(self, folder: Path) -> None:
        with failing(self.subject, "cannot save the model"), silently():
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)

    def place(self, settings: Any) -> "Encoder":
        """Weights stay in float32, and only the products are reduced."""
        device = device_for(settings)
        self.reduced = is_reduced(settings.precision, device)
        with failing(self.subject, "cannot load the model"):
            return self.to(device)

    def tokens(self, batch: Batch) -> Tokens:
        sides = [batch.flat_texts]
        if self.model.config.reads_source:
            sides.insert(0, np.array(batch.source, object).repeat(batch.real.sum(1)).tolist())
        encoded = self.tokenizer(*sides, truncation=True, return_attention_mask=False)
        fields = {key: np.fromiter(chain(*rows), np.int32) for key, rows in encoded.items()}
        return Tokens(fields, offsets_of(list(map(len, encoded["input_ids"]))))

    def forward(self, batch: Batch) -> Tensor:
        """[lists, rows]. Rows pass in order of length, so there is little padding."""
        with failing(self.subject, "cannot score the rows", self.reduced):
            tokens, kind = batch.derived(self.tokens), batch.device.type
            passes = list(_passes(tokens.lengths, _PASS_TOKENS[kind]))
            # A loss needs a whole list. If that is too large, the gradient repeats each pass.
            repeats = torch.is_grad_enabled() and tokens.offsets[-1] > _KEPT_TOKENS[kind]
            scores = []
            for rows in passes:
                padded = tokens.padded(rows, self.model.config.pad_token_id or 0)
                inputs = {key: batch.tensor(values) for key, values in padded.items()}
                scores.append(
                    checkpoint(self._scores, inputs, use_reentrant=False)
                    if repeats
                    else self._scores(inputs)
                )
            return batch.pad(torch.cat(scores)[batch.tensor(np.concatenate(passes).argsort())])

    def _scores(self, inputs: dict[str, Tensor]) -> Tensor:
        real = inputs["attention_mask"]
        with torch.autocast(real.device.type, torch.bfloat16, enabled=self.reduced):
            logits = self.model(**inputs).logits[..., 0]
        return logits if logits.ndim == 1 else (logits * real).sum(1)


def _passes(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        rows, order = np.split(order, [max(1, budget // max(1, lengths[order[0]]))])
        yield rows


def _loaded(name: str, saved: bool) -> tuple[Any, Any]:
    """What we `saved` must be whole, and comes from its folder's safetensors alone."""
    import transformers

    if (saved or name.startswith((".", "/"))) and not Path(name).is_dir():
        raise RerankError("there is no such folder")
    how = {"trust_remote_code": False, "local_files_only": saved}
    config = transformers.AutoConfig.from_pretrained(name, **how)
    kinds = "".join(config.architectures or ())
    loader: Any = transformers.AutoModelForTokenClassification
    if config.num_labels == 1 and "ForSequenceClassification" in kinds:
        loader = transformers.AutoModelForSequenceClassification
    config.num_labels = 1
    model, report = loader.from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        use_safetensors=saved or None,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **how,
    )
    new = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    if lacking := [key for key in new if saved or key.startswith(f"{model.base_model_prefix}.")]:
        raise RerankError(f"it has no weights for {min(lacking)}")
    for values in last_layer(model).parameters() if new else ():
        nn.init.zeros_(values)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **how)
    if len(tokenizer) <= len(tokenizer.all_special_tokens):  # As it is made from no files
        raise RerankError("it has no tokeniser")
    return model, tokenizer
