"""A decoder's log-probability of each row: on the prefix tree, or else in padded batches."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from rerank.errors import RerankError
from rerank.features.pretrained.int8 import Int8Linear
from rerank.features.pretrained.linear import Maker, replace_layers
from rerank.features.pretrained.model import Pretrained, agrees, lengths_of
from rerank.features.pretrained.prefix_tree import Tree
from rerank.features.pretrained.vocabulary import (
    ShortlistHead,
    allow_shortlists,
    log_probabilities,
    shortlisted,
)

_WINDOW, _WINDOW_CUDA = 256, 1024  # Nodes
_MOST_LOGITS = 1 << 28  # In one batch
# Beyond these lengths a model masks or places tokens by rules that a tree's mask would bypass.
_REACHES = (
    "attention_chunk_size",
    "max_position_embeddings",
    "original_max_position_embeddings",
    "sliding_window",
    "window_size",
)


@dataclass(frozen=True)
class Rows:
    contexts: list[list[int]]  # A prompt or an encoder's input: one for all rows, or one for each
    sequences: list[list[int]]  # The first token is given, and the others are scored.

    def take(self, rows: list[int]) -> "Rows":
        contexts = [self.contexts[row % len(self.contexts)] for row in rows]
        return Rows(contexts, [self.sequences[row] for row in rows])

    @property
    def lengths(self) -> np.ndarray:
        return lengths_of(self.contexts) + lengths_of(self.sequences)


class Decoder(Pretrained[Rows]):
    def __init__(self, name: str, options: Mapping[str, str]) -> None:
        super().__init__(name, options)
        self.merge, self.common = int(options.get("merge", 0)), int(options.get("vocabulary", 0))
        self.takes_trees = self.takes_shortlists = False
        self.vocabulary = len(self.tokenizer)
        limits = (getattr(self.config, key, None) for key in _REACHES)
        self.reach = min((n for n in limits if isinstance(n, int) and n > 0), default=1 << 30)

    @abstractmethod
    def batch_logits(self, rows: Rows) -> Tensor:
        """[steps, vocabulary], row after row, from an ordinary padded batch."""

    @abstractmethod
    def tree_logits(self, context: list[int]) -> Callable[[Tree], Tensor]:
        """Read `context` once. The result gives a window's [nodes, vocabulary]."""

    def room(self, context: list[int]) -> int:
        """The most nodes that a window can hold."""
        return self.reach

    def scores(self, rows: Rows) -> np.ndarray:
        shortlist = self._shortlist(rows)
        if self.takes_trees and len(rows.contexts) == 1:
            tree, room = Tree.of(rows.sequences, self.merge), self.room(rows.contexts[0])
            if tree.depths.max() < room:
                size = min(room, _WINDOW_CUDA if self.device.type == "cuda" else _WINDOW)
                return self._on_tree(rows.contexts[0], tree, size, shortlist)
        return self._in_batches(rows, shortlist)

    @property
    def batch_tokens(self) -> int:
        return min(super().batch_tokens, _MOST_LOGITS // self.vocabulary)

    def tree_mask(self, window: Tree) -> Tensor:
        return torch.where(self.tensor(window.visible()), 0.0, -torch.inf)[None, None]

    def _on_tree(
        self, context: list[int], tree: Tree, size: int, shortlist: Tensor | None = None
    ) -> np.ndarray:
        logits_of, owners, steps = self.tree_logits(context), [], []
        with shortlisted(shortlist if self.takes_shortlists else None):
            for window in tree.windows(size):
                nodes, targets = self.tensor(window.nodes), self.tensor(window.targets)
                steps.append(_steps(logits_of(window), nodes, targets, shortlist))
                owners.append(window.sequences)
        return np.bincount(np.concatenate(owners), torch.cat(steps).numpy(force=True))

    def _in_batches(self, rows: Rows, shortlist: Tensor | None = None) -> np.ndarray:
        def score(batch: list[int]) -> Tensor:
            some = rows.take(batch)
            targets, real = self.padded([sequence[1:] for sequence in some.sequences])
            with shortlisted(shortlist if self.takes_shortlists else None):
                logits = self.batch_logits(some)
            places = torch.arange(len(logits), device=self.device)
            steps = _steps(logits, places, targets[real], shortlist)
            return steps.new_zeros(real.shape).masked_scatter(real, steps).sum(1)

        return self.in_batches(score, rows.lengths)

    def _shortlist(self, rows: Rows) -> Tensor | None:
        """Tokenisers number their tokens from the most frequent, more or less."""
        if not self.common:
            return None
        used = np.fromiter(chain.from_iterable(own[1:] for own in rows.sequences), np.int64)
        return self.tensor(np.union1d(np.arange(self.common), used))

    def check(self, reduced: bool) -> None:
        if self.common >= self.vocabulary:
            raise RerankError(f"vocabulary= must be less than the model's {self.vocabulary} tokens")
        rows = self._probe()
        in_batches = partial(self._in_batches, rows)
        self.pads = False
        plain = in_batches()
        self.pads = True
        self.pads = agrees(in_batches, plain)
        head = self.model.get_output_embeddings()
        if (reduced or "weights" in self.options) and isinstance(head, nn.Linear):
            # A shift of all logits changes no probability, unless the model squashes them. GPT-2's
            # lie near −100, where bfloat16 steps by 0.5.
            weight, head.weight = (
                head.weight,
                nn.Parameter(head.weight - head.weight.mean(0), False),
            )
            if not agrees(in_batches, plain):
                head.weight = weight

        # A model that is recurrent or has ALiBi goes by a token's place in the window.
        shared = Rows(rows.contexts[:1], rows.sequences)
        tree = Tree.of(rows.sequences)
        size = min(self.room(shared.contexts[0]), len(tree.tokens) - 1)  # So there are two windows
        on_tree = partial(self._on_tree, shared.contexts[0], tree, size)
        self.takes_trees = agrees(on_tree, self._in_batches(shared))
        if self.merge and not self.takes_trees:
            raise RerankError("merge= needs a model that can score a prefix tree, and this cannot")
        if self.common and isinstance(head, nn.Linear):
            shortlist = self._shortlist(shared)
            plain = self._in_batches(shared, shortlist)
            allow_shortlists(self.model, head, self.common)
            self.takes_shortlists = True
            fast = on_tree if self.takes_trees else partial(self._in_batches, shared)
            self.takes_shortlists = agrees(partial(fast, shortlist), plain)

    def convert(self, names: list[str], make: Maker) -> None:
        modules = self.model.named_modules()
        names = names + [f"{name}.common" for name, own in modules if type(own) is ShortlistHead]
        sizes = self._input_sizes(names) if make is Int8Linear else {}
        for name in names:
            own = partial(Int8Linear, sizes=sizes[name]) if name in sizes else make
            replace_layers(self.model, [name], own)

    def _input_sizes(self, names: list[str]) -> dict[str, Tensor]:
        """For these layers. The same few channels are large for any text, even random tokens."""
        sizes: dict[str, Tensor] = {}

        def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            sizes[name] = inputs[0].flatten(0, -2).abs().mean(0) + sizes.get(name, 0)

        for name in names:  # Each hook goes when its layer is replaced.
            self.model.get_submodule(name).register_forward_pre_hook(partial(record, name))
        with self.running():
            self._in_batches(self._probe())
        return sizes

    def probe_context(self, tokens: list[int]) -> list[int]:
        return tokens

    def _probe(self) -> Rows:
        """Rows of unequal length that branch at several depths, within the model's reach."""
        ordinary = np.setdiff1d(
            np.arange(min(self.vocabulary, 999)), self.tokenizer.all_special_ids
        )
        a, b, c, d, e = np.random.default_rng(0).choice(ordinary, (5, 5)).tolist()
        contexts = [self.probe_context(own) for own in (e[:2], e[2:], e[:1], e[1:3])]
        longest = max(2, self.room(contexts[0]) + 1)
        sequences = a + b, a[:2] + c, a[:1] + d[:2], a[:2] + c[:1] + d
        return Rows(contexts, [sequence[:longest] for sequence in sequences])


def _steps(logits: Tensor, places: Tensor, targets: Tensor, shortlist: Tensor | None) -> Tensor:
    if shortlist is not None:
        logits = logits if logits.shape[1] == len(shortlist) else logits[:, shortlist]
        targets = torch.searchsorted(shortlist, targets)
    return log_probabilities(logits, places, targets)


def prompted(prompt: str, given: str) -> str:
    """`given` in the place of {input}, or else after the prompt."""
    if "{input}" in prompt:
        return prompt.replace("{input}", given)
    return f"{prompt.strip()} {given}".lstrip()
