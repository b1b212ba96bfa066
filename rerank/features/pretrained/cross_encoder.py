"""The score that a cross-encoder, a reward model or a quality estimator gives a pair of texts."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from rerank.errors import RerankError, listed
from rerank.features.pretrained.hub import Float32Linear, last_layer, token_limit
from rerank.features.pretrained.model import Pretrained, agrees, lengths_of

Pairs = Mapping[str, list[list[int]]]  # Tokens and, for some models, which text each belongs to


class CrossEncoder(Pretrained[Pairs]):
    loader = AutoModelForSequenceClassification
    joins_lists = True

    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        super().__init__(name, options)
        self.refuse("prompt", "yes", "no", "tokens")
        self.chatting = self.chats()
        labels = [label for _, label in sorted(self.model.config.id2label.items())]
        label = options.get("label", labels[-1] if len(labels) <= 2 else None)
        if label not in labels:
            raise RerankError(f"set label= to one of the model's classes: {listed(labels)}")
        self.label = labels.index(label)
        self.limit = token_limit(self.model, self.tokenizer)
        last_layer(self.model).__class__ = Float32Linear

    def encode(self, givens: Sequence[str], texts: Sequence[str]) -> Pairs:
        how = {"return_attention_mask": False, "verbose": False}
        sources = list(givens) * (len(texts) // len(givens))
        if self.chatting:
            chats = list(map(self.chat, sources, texts))
            pairs = self.tokenizer(chats, add_special_tokens=False, **how)
            self.require_room(texts, lengths_of(pairs.input_ids))
            return pairs
        return self.tokenizer(sources, list(texts), truncation=True, max_length=self.limit, **how)

    def scores(self, rows: Pairs) -> np.ndarray:
        """The model's one output, or the log-probability of the chosen class."""

        def score(batch: list[int]) -> Tensor:
            padded = {key: self.padded([own[row] for row in batch]) for key, own in rows.items()}
            tokens, real = padded.pop("input_ids")
            others = {key: values * real for key, (values, _) in padded.items()}
            logits = self.model(input_ids=tokens, attention_mask=real.long(), **others).logits
            return (logits.float().log_softmax(1) if logits.shape[1] > 1 else logits)[:, self.label]

        return self.in_batches(score, lengths_of(rows["input_ids"]))

    def check(self, reduced: bool) -> None:
        rows = self.encode(["a b"], ["c", "b a c d e f", "d e a"])
        self.pads = False
        plain = self.scores(rows)
        self.pads = True
        self.pads = agrees(lambda: self.scores(rows), plain)
