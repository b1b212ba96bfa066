"""A sequence-to-sequence model's log-probability of one text, given another."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM
from transformers.modeling_outputs import BaseModelOutput

from rerank.features.pretrained.decoder import Decoder, Rows, prompted
from rerank.features.pretrained.languages import set_languages
from rerank.features.pretrained.model import lengths_of
from rerank.features.pretrained.prefix_tree import Tree

_depths: ContextVar[Tensor | None] = ContextVar("depths", default=None)


class Seq2Seq(Decoder):
    loader = AutoModelForSeq2SeqLM

    def __init__(self, name: str, options: Mapping[str, str], reverse: bool = False) -> None:
        super().__init__(name, options)
        self.refuse("chat", "end")
        set_languages(self.tokenizer, options, reverse)
        # FSMT's two sides have their own vocabularies.
        self.vocabulary = min(self.vocabulary, getattr(self.config, "tgt_vocab_size", 1 << 30))
        self.start = self.config.decoder_start_token_id
        if shift := getattr(self.model, "prepare_decoder_input_ids_from_labels", None):
            # mBART starts from the labels' last token, which may name the language.
            labels = torch.tensor([self.tokenizer(text_target="a").input_ids])
            self.start = int(shift(labels=labels)[0, 0])
        _place_by_depth(self.model.get_decoder())

    def encode(self, givens: Sequence[str], texts: Sequence[str]) -> Rows:
        prompt = self.options.get("prompt", "")
        how = {"return_attention_mask": False, "verbose": False}
        inputs = self.tokenizer([prompted(prompt, given) for given in givens], **how).input_ids
        labels = self.tokenizer(text_target=list(texts), **how).input_ids
        self.require_room([*givens, *texts], lengths_of(inputs + labels))
        sequences = [[self.start, *own] for own in labels]
        return Rows(inputs, sequences * len(inputs) if len(labels) == 1 else sequences)

    def batch_logits(self, rows: Rows) -> Tensor:
        inputs, real = self.padded(rows.contexts)
        tokens, scored = self.padded([sequence[:-1] for sequence in rows.sequences])
        passed = {"input_ids": inputs, "attention_mask": real, "decoder_input_ids": tokens}
        return self.model(**passed, use_cache=False).logits[scored]

    def tree_logits(self, context: list[int]) -> Callable[[Tree], Tensor]:
        encoded = BaseModelOutput(self.model.get_encoder()(input_ids=self.tensor(context)[None])[0])

        def logits(window: Tree) -> Tensor:
            token = _depths.set(self.tensor(window.depths))
            try:
                return self.model(
                    encoder_outputs=encoded,
                    decoder_input_ids=self.tensor(window.tokens)[None],
                    decoder_attention_mask=self.tree_mask(window),
                    use_cache=False,
                ).logits[0]
            finally:
                _depths.reset(token)

        return logits


def _place_by_depth(decoder: Any) -> None:
    """These decoders take no positions, so on a tree theirs are picked by each node's depth."""

    def embeddings(module: Any, inputs: Any, by_place: Tensor) -> Tensor:
        depths = _depths.get()
        return by_place if depths is None else by_place[..., depths, :]

    def relative(compute_bias: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def bias(queries: int, keys: int, *others: Any, **named: Any) -> Tensor:
            if (depths := _depths.get()) is None:
                return compute_bias(queries, keys, *others, **named)
            length = int(depths.max()) + 1
            return compute_bias(length, length, *others, **named)[:, :, depths][..., depths]

        return bias

    for name, module in decoder.named_modules():
        if name == "embed_positions":  # BART, Marian, mBART, M2M, NLLB, Pegasus
            module.register_forward_hook(embeddings)
        elif hasattr(module, "compute_bias"):  # T5
            module.compute_bias = relative(module.compute_bias)
