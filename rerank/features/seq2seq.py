"""A sequence-to-sequence model's log-probability of one text, given another."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM
from transformers.modeling_outputs import BaseModelOutput

from rerank.features.pretrained import Pretrained, log_probabilities

_BATCH_TOKENS, _BATCH_TOKENS_CUDA = 1024, 16_384
_IGNORED = -100  # The label that transformers takes for padding


class Seq2Seq(Pretrained):
    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(AutoModelForSeq2SeqLM, name, device)

    def scores(self, givens: Sequence[str], texts: Sequence[str]) -> np.ndarray:
        """log p(text | given)."""
        inputs = self.tokenizer(givens).input_ids
        labels = self.tokenizer(text_target=texts).input_ids
        self.require_room([*givens, *texts], inputs + labels)
        lengths = np.maximum(list(map(len, inputs)), list(map(len, labels)))
        order, scores = np.argsort(-lengths, kind="stable"), np.empty(len(texts))
        budget = _BATCH_TOKENS_CUDA if self.device.type == "cuda" else _BATCH_TOKENS
        with self.running():
            while len(order):
                batch, order = np.split(order, [max(1, budget // lengths[order[0]])])
                pair = ([own[row] for row in batch] for own in (inputs, labels))
                scores[batch] = self._batch(*pair).numpy(force=True)
        return scores

    def _batch(self, inputs: list[list[int]], labels: list[list[int]]) -> Tensor:
        # Scored forwards, a list's rows all have one input, which is encoded once.
        distinct, copies = self._padded(inputs).unique(dim=0, return_inverse=True)
        real, targets = distinct != _IGNORED, self._padded(labels)
        states = self.model.get_encoder()(input_ids=distinct * real, attention_mask=real)[0]
        logits = self.model(
            encoder_outputs=BaseModelOutput(states[copies]),
            attention_mask=real[copies],
            decoder_input_ids=self.model.prepare_decoder_input_ids_from_labels(labels=targets),
            use_cache=False,
        ).logits.flatten(0, 1)
        places = torch.arange(len(logits), device=self.device)
        steps = log_probabilities(logits, places, targets.flatten().clamp(min=0))
        return (steps.view_as(targets).double() * (targets != _IGNORED)).sum(1)

    def _padded(self, sequences: list[list[int]]) -> Tensor:
        return self.tensor(pad_sequence(list(map(torch.tensor, sequences)), True, _IGNORED))
