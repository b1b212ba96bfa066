"""A trained model, and its file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rerank.errors import RerankError
from rerank.formats.files import FilePath, read_text, write_text
from rerank.formats.moses_ini import MosesIni, is_ini
from rerank.formats.weights_file import parse_weights
from rerank.lists import Lists
from rerank.ragged import argmax, first_equal
from rerank.rows import linear_scores
from rerank.scorers.network import Anchors, Network
from rerank.settings import Decode
from rerank.weights import Weights

FORMAT_VERSION = 1
MODEL_FILE = "model.json"


class _Version(msgspec.Struct):
    format_version: int


class _Saved(_Version, omit_defaults=True, forbid_unknown_fields=True):
    dense: dict[str, list[float]]
    sparse: dict[str, float]
    sharpness: float
    about: dict[str, Any]
    anchors: dict[str, list] | None = None
    network: dict[str, list] | None = None
    distilled: Weights | None = None


@dataclass(frozen=True)
class Model:
    weights: Weights
    # Scores times this are log-probabilities, up to a constant. Weights keep the decoder's scale.
    sharpness: float = 1.0
    network: Network | None = None
    distilled: Weights | None = None  # The linear stand-in for a model with a network
    about: dict[str, Any] = field(default_factory=dict)  # How it was trained

    def linear_weights(self) -> Weights:
        return self.distilled or self.weights

    def best_rows(self, lists: Lists, decode: Decode = "max-derivation") -> np.ndarray:
        """The top row of each list. Ties keep the decoder's order."""
        return argmax(self.scores(lists, decode), lists.offsets)

    def scores(self, lists: Lists, decode: Decode = "max-derivation") -> np.ndarray:
        """One score for each row. Features match by name.

        Under max-translation, each row gets the score of all the rows with its text together.
        """
        weights = self.weights.named_for(lists.layout)
        if self.network:
            lists = lists.in_layout(weights.layout, "the model")
        else:
            lists = lists.matching(weights.layout, "the model")
        scores = linear_scores(lists.dense, weights.vector(lists), lists.sparse)
        if self.network:
            inputs = self.network.anchors.inputs(lists.dense, lists.offsets)
            scores += self.network.scores(*inputs, lists.offsets) / self.sharpness
        if decode == "max-translation":
            texts = first_equal(lists.text.hashes(), lists.offsets)
            return _log_sums(scores * self.sharpness, texts) / self.sharpness
        return scores

    def save(self, directory: FilePath) -> None:
        weights = self.weights
        saved = _Saved(FORMAT_VERSION, weights.dense, weights.sparse, self.sharpness, self.about)
        if self.network:
            saved.distilled = self.distilled
            saved.anchors = {name: x.tolist() for name, x in vars(self.network.anchors).items()}
            saved.network = {name: x.tolist() for name, x in self.network.parameters.items()}
        text = msgspec.json.format(msgspec.json.encode(saved), indent=1).decode()
        write_text(Path(directory, MODEL_FILE), text + "\n")

    @classmethod
    def load(cls, path: FilePath) -> "Model":
        """A directory that `train` wrote, a moses.ini, or a weights file."""
        file = Path(path, MODEL_FILE) if Path(path).is_dir() else path
        text = read_text(file)
        if Path(file).suffix == ".json":
            try:
                return cls._from_json(text)
            except (msgspec.DecodeError, ValueError, TypeError) as error:
                raise RerankError(f"{file}: cannot load this model: {error}") from None
        return cls(MosesIni(text, file).weights() if is_ini(text) else parse_weights(text, file))

    @classmethod
    def _from_json(cls, text: str) -> "Model":
        version = msgspec.json.decode(text, type=_Version).format_version
        if version != FORMAT_VERSION:
            raise ValueError(
                f"its format is version {version}, not {FORMAT_VERSION}; upgrade rerank"
            )
        saved = msgspec.json.decode(text, type=_Saved)
        if saved.sharpness <= 0:
            raise ValueError("its sharpness must be positive")
        weights = Weights(saved.dense, saved.sparse)
        network = None
        if saved.anchors or saved.network:
            anchors, parameters = (
                {name: np.array(values, np.float64) for name, values in (arrays or {}).items()}
                for arrays in (saved.anchors, saved.network)
            )
            network = Network(Anchors(**anchors), parameters)
            network.check_shapes(sum(weights.layout.values()))
        return cls(weights, saved.sharpness, network, saved.distilled, saved.about)


def _log_sums(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each score, log Σ exp over its group."""
    highest = np.full(len(scores), -np.inf)
    np.maximum.at(highest, groups, scores)
    sums = np.bincount(groups, np.exp(scores - highest[groups]))
    return highest[groups] + np.log(sums[groups])
