"""A trained model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rerank.errors import RerankError, listed
from rerank.features.cheap import TOTAL, with_total
from rerank.features.corpus_weights import CorpusWeights, Recomputer
from rerank.features.recipe import NGRAM_PREFIX, added_labels
from rerank.formats.files import read_text
from rerank.formats.moses_ini import MosesIni, is_ini
from rerank.formats.outputs import FilePath, replacing, require_replaceable
from rerank.formats.runs import MODEL_FILE, is_ours
from rerank.formats.weights_file import parse_weights
from rerank.lists import Lists
from rerank.ragged import argmax, first_equal
from rerank.rows import linear_scores
from rerank.scorers.domains import GLOBAL, Domains
from rerank.scorers.model_file import from_json, to_json
from rerank.scorers.network import Network
from rerank.settings import Decode
from rerank.weights import Weights


@dataclass(frozen=True)
class Model:
    weights: Weights
    # Scores times this are log-probabilities, up to a constant. Weights keep the decoder's scale.
    sharpness: float = 1.0
    network: Network | None = None
    distilled: Weights | None = None  # The linear stand-in for a model with a network
    domains: Domains = field(default_factory=lambda: Domains({}))
    corpus: CorpusWeights | None = None
    about: dict[str, Any] = field(default_factory=dict)  # How it was trained and judged
    remove: tuple[str, ...] = ()  # The markup that its features did not see
    plain: "Model | None" = None  # For a decoder, if this one needs the decoder's total or order

    @classmethod
    def of_features(cls, lists: Lists, labels: Sequence[str]) -> "Model":
        """A model that ranks these lists by the sum of some added features."""
        if any(label.startswith(NGRAM_PREFIX) for label in labels):
            raise RerankError("ngrams rank nothing until they are trained")
        zeros = {label: [0.0] * width for label, width in lists.layout.items()}
        return cls(Weights(zeros | {label: [1.0] for label in labels}))

    @cached_property
    def added(self) -> list[str]:
        """The labels of the features that rerank adds to a decoder's."""
        return added_labels(self.weights.names)

    def linear_weights(self) -> Weights:
        return self.distilled or self.weights

    def best_rows(self, lists: Lists, decode: Decode = "max-derivation") -> np.ndarray:
        """The top row of each list. Ties keep the decoder's order."""
        return argmax(self.row_scores(lists, decode), lists.offsets)

    def scores(self, lists: Lists, decode: Decode = "max-derivation") -> np.ndarray:
        """One score for each row, in the order in which the rows were given."""
        return lists.in_input_order(self.row_scores(lists, decode))

    def row_scores(self, lists: Lists, decode: Decode = "max-derivation") -> np.ndarray:
        """The same, in the order of `lists`. Features match by name.

        Under max-translation, each row gets the score of all the rows with its text together.
        """
        lists = self._with_own_additions(lists)
        own = self.weights.for_lists(lists)
        self.weights.require_fit(lists)
        lists = (
            lists.in_layout(self.weights.layout, "the model")
            if self.network
            else lists.matching(own.layout, "the model")
        )
        shares = self.domains.shares(lists.inputs, lists.ids)
        lists = self.recomputed(lists, shares)
        scores = np.zeros(lists.rows)
        for share, weights in zip(
            shares.T, [self.weights, *self.domains.weights.values()], strict=True
        ):
            if share.any():
                vector = weights.for_lists(lists).vector(lists)
                scores += np.repeat(share, lists.sizes) * linear_scores(
                    lists.dense, vector, lists.sparse
                )
        if self.network:
            inputs = self.network.anchors.inputs(lists.dense, lists.offsets)
            scores += self.network.scores(*inputs, lists.offsets) / self.sharpness
        if decode == "max-translation":
            texts = first_equal(lists.text.hashes(), lists.offsets)
            return _log_sums(scores * self.sharpness, texts) / self.sharpness
        return scores

    def _with_own_additions(self, lists: Lists) -> Lists:
        """Features that were added for other models drop."""
        if TOTAL in self.added and TOTAL not in lists.layout:
            lists = with_total(lists)
        present = added_labels([*lists.layout, *(lists.sparse.names if self.added else ())])
        if missing := [label for label in self.added if label not in present]:
            raise RerankError(f"the lists lack {listed(missing)}; annotate them first")
        return lists.without(set(added_labels(lists.layout)).difference(self.added))

    def recomputed(self, lists: Lists, shares: np.ndarray | None = None) -> Lists:
        """The lists with the translation features that each sentence's corpus weights give."""
        if not self.corpus:
            return lists
        if shares is None:
            shares = self.domains.shares(lists.inputs, lists.ids)
        lambdas = np.stack([self.corpus.of(name) for name in self.domains.names])
        return Recomputer(lists, self.corpus.tables).under(lambdas, shares.argmax(axis=1))

    def of_domain(self, name: str) -> "Model":
        """A plain model that gives every sentence one domain's weights; "" for the global ones."""
        if name not in self.domains.names:
            known = listed(self.domains.weights) or "global weights"
            raise RerankError(f"the model has no domain {name!r}, only {known}")
        corpus = self.corpus and replace(self.corpus, lambdas={GLOBAL: self.corpus.of(name)})
        return replace(
            self,
            weights=self.domains.weights.get(name, self.weights),
            domains=Domains({}),
            corpus=corpus,
        )

    def save(self, directory: FilePath) -> None:
        path = Path(directory, MODEL_FILE)
        require_replaceable(path.parent, [MODEL_FILE], [path] if is_ours(path) else [])
        with replacing(path) as file:
            file.write(to_json(self))

    @classmethod
    def load(cls, path: FilePath) -> "Model":
        """A directory that `train` wrote, a moses.ini, or a weights file."""
        file = Path(path, MODEL_FILE) if Path(path).is_dir() else path
        text = read_text(file)
        if Path(file).suffix == ".json":
            try:
                return cls(**from_json(text, cls))
            except (ValueError, TypeError) as error:
                raise RerankError(f"{file}: cannot load this model: {error}") from None
        return cls(MosesIni(text, file).weights() if is_ini(text) else parse_weights(text, file))


def _log_sums(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each score, log Σ exp over its group."""
    highest = np.full(len(scores), -np.inf)
    np.maximum.at(highest, groups, scores)
    sums = np.bincount(groups, np.exp(scores - highest[groups]))
    return highest[groups] + np.log(sums[groups])
