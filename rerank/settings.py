"""How to train. Each field is a keyword of the Python API, a config key and a flag."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct, inspect, structs

from rerank.errors import RerankError, nearest, option

Options = TypeVar("Options", bound=Struct)

Decode = Literal["max-derivation", "max-translation"]
ExportFormat = Literal[
    "moses", "moses-domains", "weights", "vector", "json", "cdec", "joshua", "marian"
]
# In a config file, paths are relative to the file.
File = Annotated[str, Meta(min_length=1, title="FILE")]
NamedFile = Annotated[str, Meta(min_length=1, title="[NAME=]FILE")]
Folder = Annotated[str, Meta(min_length=1, title="DIR")]
Feature = Annotated[str, Meta(min_length=1, title="FEATURE")]
Name = Annotated[str, Meta(min_length=1, title="NAME")]  # Registered, or python:FILE:NAME
Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0, lt=2**62)]
Positive = Annotated[float, Meta(gt=0, le=1e100)]
NonNegative = Annotated[float, Meta(ge=0, le=1e100)]


REMEMBERED = "~"  # Before a column that a model names, and that other lists need not have
_FILES_OF_LISTS = "scores", "gains", "groups", "qrels", "run", "scorer"
_NUMBERS: dict[type, type] = {inspect.IntType: int, inspect.FloatType: float}


def doc(description: str) -> Meta:
    return Meta(description=description)


class InMemory(NamedTuple):
    """Numbers in place of a file of them: for each input, one for each candidate."""

    name: str
    values: Any


class Common(Struct, kw_only=True, frozen=True):
    threads: Annotated[Count | None, doc("cores to use; all by default")] = None
    quiet: Annotated[bool, doc("show no progress")] = False


class ReadSettings(Common, kw_only=True, frozen=True):
    format: Annotated[Name | None, doc("the lists' format, if it is not unmistakable")] = None
    columns: Annotated[
        tuple[Annotated[str, Meta(title="ROLE=KEY")], ...],
        doc(
            "tables: the keys of id, text, candidates, reference, source, gain, system or features"
        ),
    ] = ()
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
            "mbr:UTILITY, vote, fusion, rrf, "
            "lm:MODEL, forward:MODEL, reverse:MODEL, cross-encoder:MODEL, python:FILE:NAME"
        ),
    ] = ()
    cache: Annotated[
        Folder | None, doc("where to keep pretrained models' scores and checkpoints")
    ] = None
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"], doc("of pretrained models' arithmetic")
    ] = "auto"
    device: Annotated[Literal["auto", "cpu", "cuda"], doc("where torch computes")] = "auto"


class MetricSettings(FeatureSettings, kw_only=True, frozen=True):
    metric: Annotated[
        Annotated[Name, Meta(extra_json_schema={"joined": True})] | None,
        doc(
            "by default the model's or the store's, or else bleu; @K cuts a ranking, and a mix "
            "such as bleu-ter adds up"
        ),
    ] = None
    run: Annotated[File | None, doc("retrieval: a TREC run with a query for each row")] = None
    qrels: Annotated[File | None, doc("TREC judgements, for the metrics of a ranking")] = None
    ndcg_gain: Annotated[
        Literal["linear", "exp"] | None,
        doc("the grade, by default with qrels, or else 2^grade − 1"),
    ] = None
    tokenize: Annotated[
        str | None,
        doc("none, or a sacreBLEU tokeniser such as 13a or zh; BLEU takes 13a for raw text"),
    ] = None
    normalise: Annotated[bool, doc("ignore case and punctuation, as is usual for WER")] = False
    lowercase: Annotated[bool | None, doc("ignore case when scoring; only TER does by default")] = (
        None
    )


ModelModule = Annotated[Name | None, doc("the module that the model was trained with")]


class ApplySettings(FeatureSettings, kw_only=True, frozen=True):
    scorer: ModelModule = None
    output: Annotated[
        Literal["best", "keyed", "records", "nbest", "jsonl", "scores", "trec"],
        doc("what to write"),
    ] = "best"
    top: Annotated[
        Count | None, doc("records, nbest, jsonl, trec: write only this many rows of each list")
    ] = None
    decode: Annotated[Decode, doc("rank rows, or texts by their rows' summed probability")] = (
        "max-derivation"
    )


class EvaluateSettings(MetricSettings, kw_only=True, frozen=True):
    scorer: ModelModule = None
    decode: Annotated[Decode, doc("pick the best row, or the most probable text")] = (
        "max-derivation"
    )
    baseline: Annotated[
        str | None, doc("what the others are tested against; the first-best, or the plain rule")
    ] = None
    samples: Annotated[
        Annotated[int, Meta(ge=0, le=10**6)], doc("bootstrap samples; 0 for none")
    ] = 1000
    seed: Annotated[Whole, doc("for the bootstrap")] = 0


class Settings(MetricSettings, kw_only=True, frozen=True):
    method: Annotated[
        Name, doc("how to fit the scorer; auto is expected-gain, or ndcg for documents with qrels")
    ] = "auto"
    method_options: dict[str, Any] = {}  # Given flat, like the others; each method declares its own
    loss: Annotated[Name | None, doc("a loss in place of the method's own")] = None
    scorer: Annotated[
        Name, doc("any but linear adds a network to the weights; encoder:MODEL fine-tunes one")
    ] = "linear"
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
    folds: Annotated[
        Annotated[int, Meta(ge=2)], doc("folds of the cross-validation that chooses settings")
    ] = 3
    fit_length: Annotated[
        bool, doc("correct the output's length after methods that judge sentences one by one")
    ] = True
    shrink: Annotated[
        bool, doc("move from good start weights only as far as cross-validation supports")
    ] = True
    voices: Annotated[
        bool,
        doc("learn whose agreement counts, if the lists name systems or mbr or vote is a feature"),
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

    def __post_init__(self) -> None:
        if self.method == "auto":
            method = "ndcg" if self.qrels and not self.run else "expected-gain"
            structs.force_setattr(self, "method", method)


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


@cache
def fields_of(kind: type[Struct]) -> dict[str, inspect.Field]:
    """A class's own fields first, then those that it inherits."""
    fields = {field.name: field for field in inspect.type_info(kind).fields}  # type: ignore[attr-defined]
    order = (name for base in kind.__mro__ for name in vars(base).get("__annotations__", ()))
    return {name: fields[name] for name in order if name in fields and name != "method_options"}


def values_of(settings: Struct) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in fields_of(type(settings))}
    return values | getattr(settings, "method_options", {})


def settings_of(
    kind: type[Options], settings: Struct | None, options: Mapping[str, Any]
) -> Options:
    """`options` override `settings`, which may be another verb's."""
    if not (options or settings):
        return kind()
    given = values_of(settings) if settings else {}
    if not isinstance(settings, kind):  # Its files describe other lists.
        given = {key: value for key, value in given.items() if key not in _FILES_OF_LISTS}
    flat = getattr(settings, "method_options", ()) if issubclass(kind, Settings) else ()
    known = {key: value for key, value in given.items() if key in fields_of(kind) or key in flat}
    return validated(kind, known | dict(options))


def validated(kind: type[Options], values: Mapping[str, Any]) -> Options:
    """Check names, types and ranges. Numbers may be text, and one value may stand for several."""
    fields, plain, objects = fields_of(kind), dict[str, Any](), dict[str, Any]()
    for key, value in values.items():
        if key not in fields:
            if not issubclass(kind, Settings):
                raise unknown_option(key, fields)
            plain.setdefault("method_options", {})[key] = value
            continue
        own_type, about = _about(kind, key)
        if key in ("scores", "gains") and (numbers := _in_memory(value)):
            objects[key] = numbers if key == "scores" else numbers[0]
            continue
        if key == "columns" and isinstance(value, Mapping):
            value = [
                f"{role}={k if isinstance(k, str) else ','.join(k)}" for role, k in value.items()
            ]
        is_one = about.get("several") and not isinstance(value, list | tuple)
        plain[key] = _plain([value] if is_one else value, _NUMBERS.get(type(own_type)))
        items = plain[key] if isinstance(plain[key], list) else [plain[key]]
        if about.get("title") in ("NAME", "FEATURE") and not all(
            isinstance(x, str | None) for x in items
        ):
            objects[key] = tuple(plain.pop(key)) if about.get("several") else plain.pop(key)
        elif about.get("joined") and isinstance(value, list | tuple):
            plain[key] = ",".join(value)
    try:
        return structs.replace(msgspec.convert(plain, kind, strict=False), **objects)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        if cause.startswith("Invalid enum value"):
            key = key.partition("[")[0]
            choices, _ = bare_type(fields[key].type)
            cause = f"choose from {', '.join(choices.values)}, not {values[key]!r}"
        raise RerankError(f"{key}: {cause}" if key else cause) from None


@cache
def _about(kind: type[Struct], key: str) -> tuple[Any, dict[str, Any]]:
    return bare_type(fields_of(kind)[key].type)


def _in_memory(value: Any) -> tuple[InMemory, ...]:
    """Nothing, if `value` names files."""
    if isinstance(value, Mapping):
        return tuple(InMemory(*item) for item in value.items())
    if isinstance(value, InMemory | str | os.PathLike | None) or not len(value):
        return (value,) if isinstance(value, InMemory) else ()
    first = next(iter(value))
    if isinstance(first, InMemory | str | os.PathLike):
        return tuple(value) if isinstance(first, InMemory) else ()
    return (InMemory("score", value),)


def _plain(value: Any, number: type | None) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, number) for item in value]
    if number and isinstance(value, str):
        with suppress(ValueError):  # Python takes more spellings than JSON does, such as .2
            return number(value)
    if number and hasattr(value, "item"):  # From NumPy
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def unknown_option(key: str, known: Iterable[str]) -> RerankError:
    return RerankError(f"unknown option {key!r}; did you mean {nearest(str(key), known)!r}?")


def refuse_unused(settings: Struct, uses: Mapping[str, tuple[str, object]]) -> None:
    """`uses` gives, for some options, what they are for and whether there is such a thing."""
    fields = fields_of(type(settings))
    for names, (purpose, present) in uses.items():
        for name in () if present else names.split():
            if getattr(settings, name) != fields[name].default:
                raise RerankError(f"{option(name)} is only for {purpose}")
