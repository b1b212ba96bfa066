"""A causal language model's log-probability of each text, with shared prefixes computed once."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from rerank.errors import RerankError
from rerank.features.prefix_tree import Window, windows
from rerank.features.pretrained import Pretrained, log_probabilities
from rerank.runtime.threads import threaded_map

_WINDOW, _WINDOW_CUDA = 256, 1024  # Nodes


class LanguageModel(Pretrained):
    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(AutoModelForCausalLM, name, device)
        self.end, start = self.tokenizer.eos_token_id, self.tokenizer.bos_token_id
        if self.end is None:
            raise RerankError(f"{name} has no end-of-text token; is it a causal language model?")
        self.start = self.end if start is None else start
        self.window = _WINDOW_CUDA if device.type == "cuda" else _WINDOW
        if not self._takes_trees():
            self.window = 0

    def scores(self, texts: Sequence[str]) -> np.ndarray:
        """log p(text, end | start)."""
        encoded = self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True)
        sequences = [[self.start, *tokens, self.end] for tokens in encoded.input_ids]
        self.require_room(texts, sequences)
        return self._scores(sequences, self.window)

    def _scores(self, sequences: Sequence[list[int]], size: int) -> np.ndarray:
        """With `size` 0, each sequence is run alone, in the ordinary way."""

        def scored(window: Window) -> tuple[np.ndarray, torch.Tensor]:
            with self.running():
                return window.sequences, self._steps(window, size > 0)

        # A window for each core is quicker than all the cores on each window.
        threads = 1 if self.device.type == "cuda" else None
        with self.running():
            steps = list(threaded_map(scored, windows(sequences, size), threads))
        owners, values = zip(*steps, strict=True)
        return np.bincount(np.concatenate(owners), torch.cat(values).numpy(force=True))

    def _steps(self, window: Window, as_tree: bool) -> torch.Tensor:
        inputs = {"input_ids": self.tensor(window.tokens)[None]}
        if as_tree:
            mask = torch.where(self.tensor(window.visible()), 0.0, -torch.inf)[None, None]
            inputs |= {"attention_mask": mask, "position_ids": self.tensor(window.depths)[None]}
        logits = self.model(**inputs, use_cache=False).logits[0]
        return log_probabilities(logits, self.tensor(window.nodes), self.tensor(window.targets))

    def _takes_trees(self) -> bool:
        """Recurrent models, and those with ALiBi or local attention, go by a token's place in the
        window. They show it on a full window's last sequence."""
        branches = np.random.default_rng(0).integers(0, 100, (self.window // 16 - 1, 17))
        sequences = sorted([self.start, *branch] for branch in branches.tolist())
        try:
            in_tree = self._scores(sequences, self.window)[-1]
        except (RuntimeError, TypeError, ValueError, IndexError):
            return False
        return abs(in_tree - self._scores(sequences[-1:], 0)[0]) < 1e-2
