"""model.json. Every released format version must keep opening."""

from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from rerank.features.corpus_weights import CorpusWeights, CountTables
from rerank.formats.count_tables import CountFiles
from rerank.scorers.domains import GLOBAL, Domains
from rerank.scorers.network import Anchors, Network
from rerank.scorers.router import Router
from rerank.weights import Weights

FORMAT_VERSION = 2


class _Version(msgspec.Struct):
    format_version: int | None = None


class _Router(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    terms: list[str]
    weights: dict[str, list[float]]  # By domain, one for each term


class _Saved(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    format_version: int
    about: dict[str, Any]
    dense: dict[str, list[float]]
    sparse: dict[str, float]
    sharpness: float
    anchors: dict[str, list] | None = None
    network: dict[str, list] | None = None
    distilled: Weights | None = None
    domains: dict[str, Weights] = {}
    counts: CountFiles | None = None
    lambdas: dict[str, list] = {}
    router: _Router | None = None
    remove: tuple[str, ...] = ()  # From version 2, as is the next
    plain: "_Saved | None" = None


def to_json(model: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(_saved(model)), indent=1) + b"\n"


def _saved(model: Any) -> _Saved:
    weights, router = model.weights, model.domains.router
    saved = _Saved(FORMAT_VERSION, model.about, weights.dense, weights.sparse, model.sharpness)
    saved.distilled, saved.domains = model.distilled, model.domains.weights
    if model.network:
        saved.anchors, saved.network = (
            _lists(asdict(model.network.anchors)),
            _lists(model.network.parameters),
        )
    if model.corpus:
        saved.counts, saved.lambdas = model.corpus.tables.files, _lists(model.corpus.lambdas)
    if router:
        saved.router = _Router(
            router.kind, router.terms, _lists(dict(zip(router.names, router.matrix.T, strict=True)))
        )
    saved.remove, saved.plain = model.remove, model.plain and _saved(model.plain)
    return saved


def from_json(text: str, kind: type) -> dict[str, Any]:
    """The fields of a `Model`. Raises `ValueError` or `TypeError` if the file is damaged."""
    version = msgspec.json.decode(text, type=_Version).format_version
    if version is None:  # Plain weights, as `export --format json` writes them
        return {
            "weights": Weights.of(msgspec.json.decode(text, type=dict[str, float | list[float]]))
        }
    if version not in (1, FORMAT_VERSION):
        raise ValueError(f"its format is version {version}, not {FORMAT_VERSION}; upgrade rerank")
    return _fields(msgspec.json.decode(text, type=_Saved), kind)


def _fields(saved: _Saved, kind: type) -> dict[str, Any]:
    weights, network, corpus, router = Weights(saved.dense, saved.sparse), None, None, None
    _require(saved.sharpness > 0, "sharpness")
    _require(all(own.layout == weights.layout for own in saved.domains.values()), "domains")
    if saved.anchors or saved.network:
        network = Network(Anchors(**_arrays(saved.anchors or {})), _arrays(saved.network or {}))
        network.check_shapes(sum(weights.layout.values()))
    if saved.counts:
        corpus = CorpusWeights(CountTables(saved.counts), _arrays(saved.lambdas))
        shapes = {own.shape for own in corpus.lambdas.values() if (own >= 0).all()}
        _require(GLOBAL in corpus.lambdas and shapes == {(4, len(saved.counts.phrases))}, "lambdas")
    if saved.router:
        names, matrix = list(saved.router.weights), np.array(list(saved.router.weights.values())).T
        _require(
            set(names) <= set(saved.domains)
            and matrix.shape == (len(saved.router.terms), len(names)),
            "router",
        )
        router = Router(names, saved.router.terms, matrix, saved.router.kind)
    return {
        "weights": weights,
        "sharpness": saved.sharpness,
        "network": network,
        "distilled": saved.distilled,
        "domains": Domains(saved.domains, router),
        "corpus": corpus,
        "about": saved.about,
        "remove": saved.remove,
        "plain": saved.plain and kind(**_fields(saved.plain, kind)),
    }


def _lists(arrays: dict[str, np.ndarray]) -> dict[str, list]:
    return {name: array.tolist() for name, array in arrays.items()}


def _arrays(lists: dict[str, list]) -> dict[str, np.ndarray]:
    return {name: np.array(values, np.float64) for name, values in lists.items()}


def _require(condition: bool, key: str) -> None:
    if not condition:
        raise ValueError(f"what it holds under {key!r} does not fit the rest")
