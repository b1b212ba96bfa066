"""model.json. Every released format version must keep opening."""

from pathlib import Path
from shutil import copymode
from typing import Any

import msgspec
import numpy as np

from rerank.data import Weights
from rerank.errors import RerankError, option
from rerank.features.corpus_weights.recompute import CorpusWeights, CountTables
from rerank.formats.files import read_text
from rerank.formats.moses.count_tables import CountFiles
from rerank.formats.moses.ini import MosesIni, is_ini
from rerank.formats.outputs import FilePath, note_input, updating
from rerank.formats.runs import ENCODER_FOLDER, MODEL_FILE, TENSORS_FILE, encoder_files, is_ours
from rerank.formats.weights_file import parse_weights
from rerank.runtime.registry import REGISTRY
from rerank.scorers.cascade import Cascade
from rerank.scorers.domains import GLOBAL, Domains, Mixture
from rerank.scorers.linear import Linear, Scorer
from rerank.scorers.neural import ENCODER, Neural, load_tensors, module_of, names_encoder
from rerank.scorers.router import Router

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
    # From version 2:
    remove: tuple[str, ...] = ()
    module: str | None = None
    module_share: float = 1.0
    encoder_files: list[str] = []  # What we wrote in its folder, and so may replace
    second_stage: dict[str, list[float]] = {}
    plain: "_Saved | None" = None


def save_model(model: Any, directory: FilePath) -> None:
    ours = [path for name in (MODEL_FILE, TENSORS_FILE) if is_ours(path := Path(directory, name))]
    with updating(directory, ours + encoder_files(Path(directory)), last=MODEL_FILE) as draft:
        saved = _saved(model)
        if saved.module == ENCODER:
            model.scorer.module.save(folder := draft / ENCODER_FOLDER)
            saved.encoder_files = sorted(path.name for path in folder.iterdir())
        elif saved.module:
            from safetensors.torch import save_file

            if model.scorer.module is None:
                raise RerankError(f"load the model with its module {saved.module} to save it again")
            # Copies, since tied tensors would be refused.
            tensors = {
                k: v.contiguous().clone() for k, v in model.scorer.module.state_dict().items()
            }
            save_file(tensors, draft / TENSORS_FILE, {"written by": "rerank"})
        (draft / MODEL_FILE).write_bytes(
            msgspec.json.format(msgspec.json.encode(saved), indent=1) + b"\n"
        )
        for path in draft.rglob("*.safetensors"):  # They are made for their owner alone to read.
            copymode(draft / MODEL_FILE, path)


def _saved(model: Any) -> _Saved:
    scorer, router = model.scorer, model.domains.router
    saved = _Saved(
        FORMAT_VERSION, model.about, scorer.weights.dense, scorer.weights.sparse, scorer.sharpness
    )
    saved.domains, saved.remove = model.domains.by_name, model.remove
    saved.plain = model.plain and _saved(model.plain)
    if isinstance(scorer, Cascade):
        saved.second_stage = scorer.second.dense
    if isinstance(scorer, Neural):
        saved.distilled = scorer.distilled
        if scorer.name == "mlp":
            saved.anchors = _lists(vars(scorer.module.anchors))
            saved.network = _lists(scorer.module.arrays())
        else:
            saved.module, saved.module_share = scorer.name, scorer.share
    if model.corpus:
        saved.counts, saved.lambdas = model.corpus.tables.files, _lists(model.corpus.lambdas)
    if router:
        columns = dict(zip(router.names, router.matrix.T, strict=True))
        saved.router = _Router(router.kind, router.terms, _lists(columns))
    return saved


def load_model(kind: Any, path: FilePath, module: object) -> Any:
    """`kind` is `Model`."""
    file = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    text = read_text(file)
    if file.suffix != ".json":
        return kind.of(
            MosesIni(text, file).weights() if is_ini(text) else parse_weights(text, file)
        )
    try:
        version = msgspec.json.decode(text, type=_Version).format_version
        if version is None:  # Plain weights, as `export` writes them in JSON
            return kind.of(msgspec.json.decode(text, type=dict[str, float | list[float]]))
        if version not in (1, FORMAT_VERSION):
            raise ValueError(
                f"its format is version {version}, not {FORMAT_VERSION}; upgrade rerank"
            )
        return _model(kind, msgspec.json.decode(text, type=_Saved), file, module)
    except (ValueError, TypeError, KeyError) as error:
        raise RerankError(f"{file}: cannot load this model: {error}") from None


def _model(kind: Any, saved: _Saved, file: Path, module: object) -> Any:
    corpus = None
    if saved.counts:
        corpus = CorpusWeights(CountTables(saved.counts), _arrays(saved.lambdas))
        shapes = {values.shape for values in corpus.lambdas.values() if (values >= 0).all()}
        _require(GLOBAL in corpus.lambdas and shapes == {(4, len(saved.counts.phrases))}, "lambdas")
    plain = saved.plain and _model(kind, saved.plain, file, module)
    return kind(_scorer(saved, file, module), corpus, saved.remove, saved.about, plain)


def _scorer(saved: _Saved, file: Path, module: object) -> Scorer:
    weights = Weights(saved.dense, saved.sparse)
    _require(saved.sharpness > 0, "sharpness")
    _require(all(other.layout == weights.layout for other in saved.domains.values()), "domains")
    if saved.second_stage:
        cascade = Cascade(weights, saved.sharpness, Weights(saved.second_stage))
        _require(cascade.is_whole, "second_stage")
        return cascade
    if saved.anchors or saved.network:
        return Neural(weights, saved.sharpness, _mlp(saved), distilled=saved.distilled)
    if saved.module:
        # The file may name a registered scorer, but never code to load.
        if module is None and saved.module in REGISTRY["scorer"]:
            module = saved.module
        if saved.module == ENCODER:
            module = _encoder(file, module)
        elif module is not None:
            note_input(file.with_name(TENSORS_FILE))
            load_tensors(module := module_of(module), file.with_name(TENSORS_FILE))
        return Neural(
            weights, saved.sharpness, module, saved.module, saved.module_share, saved.distilled
        )
    if not saved.router:
        linear = weights, saved.sharpness
        return Domains(*linear, saved.domains) if saved.domains else Linear(*linear)
    names, matrix = list(saved.router.weights), np.array(list(saved.router.weights.values())).T
    fits = set(names) <= set(saved.domains) and matrix.shape == (
        len(saved.router.terms),
        len(names),
    )
    _require(fits, "router")
    router = Router(names, saved.router.terms, matrix, saved.router.kind)
    return (Mixture if router.kind == "gate" else Domains)(
        weights, saved.sharpness, saved.domains, router
    )


def _encoder(file: Path, given: object) -> Any:
    from rerank.scorers.encoder import Encoder

    if given is not None and not names_encoder(given):
        raise RerankError(f"it holds its own encoder, and takes no {option('scorer')}")
    for path in encoder_files(file.parent):
        note_input(path)
    return Encoder(str(file.with_name(ENCODER_FOLDER)), saved=True)


def _mlp(saved: _Saved) -> Any:
    from rerank.scorers.mlp import Anchors, Mlp

    anchors, network = _arrays(saved.anchors or {}), _arrays(saved.network or {})
    columns, hidden = sum(map(len, saved.dense.values())), np.size(network.get("bias", ()))
    shapes = {
        "weights centre transform whitening": (columns,),
        "transform whitening": (columns, columns),
        "row context": (columns, hidden),
        "bias output": (hidden,),
    }
    for name, values in (anchors | network).items():
        fits = any(
            name in names.split() and values.shape == shape for names, shape in shapes.items()
        )
        _require(fits and bool(np.isfinite(values).all()), "network")
    return Mlp(Anchors(**anchors), network)


def _lists(arrays: dict[str, np.ndarray]) -> dict[str, list]:
    return {name: array.tolist() for name, array in arrays.items()}


def _arrays(lists: dict[str, list]) -> dict[str, np.ndarray]:
    return {name: np.array(values, np.float64) for name, values in lists.items()}


def _require(condition: bool, key: str) -> None:
    if not condition:
        raise ValueError(f"what it holds under {key!r} does not fit the rest")
