"""How to train. Each field is a keyword of the Python API, a config key and a flag."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, inspect

from rerank.errors import RerankError, nearest

Options = TypeVar("Options", bound=Struct)

MethodName = Literal[
    "expected-gain",
    "perceptron",
    "ndcg",
    "likelihood",
    "relative-margin",
    "adagrad",
    "pro",
    "mira",
    "mert",
]
Decode = Literal["max-derivation", "max-translation"]
ExportFormat = Literal[
    "moses", "moses-domains", "weights", "vector", "json", "cdec", "joshua", "marian"
]
ListFormat = Literal[
    "moses",
    "marian",
    "nematus",
    "cdec",
    "joshua",
    "fairseq",
    "sockeye",
    "kaldi",
    "svmlight",
    "flat",
    "jsonl",
]
# In a config file, paths are relative to the file.
File = Annotated[str, Meta(min_length=1, title="FILE")]
NamedFile = Annotated[str, Meta(min_length=1, title="[NAME=]FILE")]
Folder = Annotated[str, Meta(min_length=1, title="DIR")]
Feature = Annotated[str, Meta(min_length=1, title="FEATURE")]
Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0, lt=2**62)]
Positive = Annotated[float, Meta(gt=0, le=1e100)]
NonNegative = Annotated[float, Meta(ge=0, le=1e100)]


_NUMBERS: dict[type, type] = {inspect.IntType: int, inspect.FloatType: float}


def doc(description: str) -> Meta:
    return Meta(description=description)


class Common(Struct, kw_only=True, frozen=True):
    threads: Annotated[Count | None, doc("cores to use; all by default")] = None
    quiet: Annotated[bool, doc("show no progress")] = False


class ReadSettings(Common, kw_only=True, frozen=True):
    format: Annotated[ListFormat | None, doc("the lists' format, if it is not unmistakable")] = None
    candidates: Annotated[Count | None, doc("flat: lines for each input")] = None
    groups: Annotated[File | None, doc("svmlight: each list's size, if not in FILE.query")] = None
    scores: Annotated[
        tuple[NamedFile, ...], doc("more features: a number for each row, by position or key")
    ] = ()
    gains: Annotated[File | None, doc("a gain for each row, by position or key")] = None
    remove: Annotated[
        tuple[Literal["bpe", "sentencepiece", "factors", "markers"], ...],
        doc("markup to take out of the text"),
    ] = ()


class FeatureSettings(ReadSettings, kw_only=True, frozen=True):
    feature: Annotated[
        tuple[Feature, ...],
        doc(
            "features to add: length, ratio, repeats, copied, rank, total, consensus, ngrams, "
            "lm:MODEL, forward:MODEL, reverse:MODEL, python:FILE:NAME"
        ),
    ] = ()
    cache: Annotated[Folder | None, doc("where to keep pretrained models' scores")] = None
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"], doc("of pretrained models' arithmetic")
    ] = "auto"
    device: Annotated[Literal["auto", "cpu", "cuda"], doc("where torch computes")] = "auto"


class MetricSettings(FeatureSettings, kw_only=True, frozen=True):
    metric: Annotated[
        Annotated[str, Meta(extra_json_schema={"joined": True})] | None,
        doc(
            "bleu, chrf, chrf++, ter, wer, cer, ndcg@K, gain, cost, retrieval@K, or a mix; by "
            "default the model's or the store's, or else bleu"
        ),
    ] = None
    run: Annotated[File | None, doc("retrieval: a TREC run with a query for each row")] = None
    qrels: Annotated[File | None, doc("ndcg, retrieval: TREC judgements for each input")] = None
    ndcg_gain: Annotated[
        Literal["linear", "exp"] | None,
        doc("the grade, by default with qrels, or else 2^grade − 1"),
    ] = None
    tokenize: Annotated[
        str | None,
        doc("none, or a sacreBLEU tokeniser such as 13a or zh; BLEU takes 13a for raw text"),
    ] = None
    lowercase: Annotated[bool | None, doc("ignore case when scoring; only TER does by default")] = (
        None
    )


class ApplySettings(FeatureSettings, kw_only=True, frozen=True):
    output: Annotated[
        Literal["best", "keyed", "nbest", "jsonl", "scores", "trec"], doc("what to write")
    ] = "best"
    top: Annotated[
        Count | None, doc("nbest, jsonl, trec: write only this many rows of each list")
    ] = None
    decode: Annotated[Decode, doc("rank rows, or texts by their rows' summed probability")] = (
        "max-derivation"
    )


class EvaluateSettings(MetricSettings, kw_only=True, frozen=True):
    decode: Annotated[Decode, doc("pick the best row, or the most probable text")] = (
        "max-derivation"
    )
    baseline: Annotated[str, doc("the system that the others are tested against")] = "first-best"
    samples: Annotated[
        Annotated[int, Meta(ge=0, le=10**6)], doc("bootstrap samples; 0 for none")
    ] = 1000
    seed: Annotated[Whole, doc("for the bootstrap")] = 0


class Settings(MetricSettings, kw_only=True, frozen=True):
    method: Annotated[MethodName, doc("how to fit the scorer")] = "expected-gain"
    scorer: Annotated[Literal["linear", "mlp"], doc("mlp adds a network to the weights")] = "linear"
    hidden: Annotated[Count, doc("mlp: hidden units")] = 16
    memory: Annotated[
        NonNegative | None,
        doc("GB for lists that stay ready between passes; by default half the machine's"),
    ] = None
    seed: Annotated[Whole, doc("the same seed gives the same model")] = 0
    seeds: Annotated[Count, doc("average the weights of this many seeds")] = 1

    held_out: Annotated[
        Annotated[float, Meta(ge=0, lt=1)], doc("share of the lists to keep for early stopping")
    ] = 0.0
    cross_validate: Annotated[
        Annotated[int, Meta(ge=2)] | None,
        doc("also estimate the gain on unseen lists, with this many folds"),
    ] = None
    check_references: Annotated[
        bool, doc("refuse references that do not seem to fit the lists")
    ] = True
    patience: Annotated[Count, doc("stop after this many epochs without a held-out gain")] = 5
    epochs: Annotated[Count | None, doc("passes over the lists; each method has a default")] = None
    penalty: Annotated[
        NonNegative | None, doc("regularisation strength; cross-validated by default")
    ] = None
    folds: Annotated[Annotated[int, Meta(ge=2)], doc("folds of that cross-validation")] = 3
    learning_rate: Annotated[Positive | None, doc("perceptron, ndcg, adagrad: step size")] = None
    fit_length: Annotated[
        bool, doc("correct the output's length after methods that judge sentences one by one")
    ] = True
    shrink: Annotated[
        bool, doc("move from good start weights only as far as cross-validation supports")
    ] = True
    polish: Annotated[bool, doc("finish with MERT's line search over the dense weights")] = False

    clusters: Annotated[
        Annotated[str, Meta(pattern="^(auto|[1-9][0-9]{0,5})$", title="K|auto")] | Count | None,
        doc("find domains in the source, and give each its own weights"),
    ] = None
    mixture: Annotated[bool, doc("blend the domains' weights by a trained gate")] = False
    extend: Annotated[bool, doc("fit only the labelled domains that the start model lacks")] = False
    corpus_weights: Annotated[
        Literal["uniform", "perplexity", "bleu"], doc("with count tables, how to choose λ")
    ] = "perplexity"

    level: Annotated[
        Literal["corpus", "sentence"], doc("expected-gain: score the corpus, or each sentence")
    ] = "corpus"
    update: Annotated[
        Literal["local", "bold", "hybrid"], doc("perceptron: which row to move towards")
    ] = "local"
    ndcg_loss: Annotated[Literal["approx", "lambda"], doc("ndcg: ApproxNDCG or LambdaLoss")] = (
        "lambda"
    )
    cutoff: Annotated[Count, doc("ndcg: how many top rows count")] = 20
    derivations: Annotated[
        Literal["sum", "single"], doc("likelihood: the target is all rows of a text, or one")
    ] = "single"
    spread: Annotated[Positive, doc("relative-margin: the bound B on the spread of scores")] = 1.0
    spread_rate: Annotated[Positive | None, doc("relative-margin: the cap D on that step")] = None
    restarts: Annotated[Whole, doc("mert: random starting points")] = 20
    random_directions: Annotated[Whole, doc("mert: directions to search besides the axes")] = 0


class TuneSettings(Settings, kw_only=True, frozen=True):
    size: Annotated[Count, doc("rows to ask for in each list")] = 100
    decoder_flags: Annotated[str, doc("more arguments for Moses, as --decoder-flags='-s 200'")] = ""
    timeout: Annotated[Positive | None, doc("seconds that one call of the decoder may take")] = None
    rounds: Annotated[Count, doc("the most rounds")] = 25
    sample: Annotated[Count, doc("sentences in the first round")] = 150
    trust: Annotated[Positive, doc("degrees that the weights may turn in a round")] = 40.0
    online: Annotated[bool, doc("learn from each mini-batch as soon as it is decoded")] = False
    passes: Annotated[Count, doc("online: passes over the sentences")] = 2
    batch: Annotated[Count, doc("online: sentences in a mini-batch")] = 20


class Plan(Settings, kw_only=True, frozen=True):
    """Settings as a method gets them, with nothing left open."""

    epochs: int
    penalty: float

    @classmethod
    def of(cls, settings: Settings, epochs: int, penalty: float) -> "Plan":
        given = {name: getattr(settings, name) for name in cls.__struct_fields__}
        given.update(epochs=epochs, penalty=penalty)
        return cls(**given)


def split_name(given: str) -> tuple[str, str]:
    """`NAME=FILE` or `FILE`, as a name that may be empty and a path."""
    found = re.fullmatch(r"([\w.-]+)=(.+)", given)
    return (found[1], found[2]) if found else ("", given)


def bare_type(kind: Any) -> tuple[Any, dict[str, Any]]:
    """A field's type without None, tuple or annotations, and what those said."""
    about: dict[str, Any] = {}
    while True:
        if isinstance(kind, inspect.Metadata):
            kind, about = kind.type, (kind.extra_json_schema or {}) | about
        elif isinstance(kind, inspect.UnionType):
            kind = kind.types[0]
        elif isinstance(kind, inspect.VarTupleType):
            kind, about = kind.item_type, about | {"several": True}
        else:
            return kind, about


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "item"):  # A NumPy number
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def validated(kind: type[Options], values: Mapping[str, Any]) -> Options:
    """Check names, types and ranges. Numbers may be text, and one value may stand for several."""
    types = {own.name: own.type for own in inspect.type_info(kind).fields}  # type: ignore[attr-defined]
    plain = {key: _plain(value) for key, value in values.items()}
    for key, value in plain.items():
        if key not in types:
            raise RerankError(f"unknown option {key!r}; did you mean {nearest(str(key), types)!r}?")
        if isinstance(value, str) and bare_type(types[key])[1].get("several"):
            plain[key] = [value]
        elif isinstance(value, str) and (read := _NUMBERS.get(type(bare_type(types[key])[0]))):
            with suppress(ValueError):  # Python takes more spellings than JSON does, such as .2
                plain[key] = read(value)
    try:
        return msgspec.convert(plain, kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        if cause.startswith("Invalid enum value"):
            key = key.partition("[")[0]
            choices, _ = bare_type(types[key])
            cause = f"choose from {', '.join(choices.values)}, not {values[key]!r}"
        raise RerankError(f"{key}: {cause}" if key else cause) from None
