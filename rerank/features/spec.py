"""Names of added features. A column's label is its spec, so any model that weighs the column
says how to compute it, whether training added it or found it in the lists."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote

from rerank.errors import RerankError, listed, quoted

PREFIX = "rerank:"
NGRAM_PREFIX = PREFIX + "ngrams:"
SIMPLE = (
    "length",
    "ratio",
    "repeats",
    "copied",
    "rank",
    "total",
    "consensus-bleu",
    "consensus-chrf",
)
PRETRAINED = ("lm", "forward", "reverse", "cross-encoder")
NEED_SOURCE = ("ratio", "copied", "forward", "reverse", "cross-encoder")

OF_VOICES = ("mbr", "system", "fusion", "rrf")

_ALIASES = {"consensus": ("consensus-bleu", "consensus-chrf"), "ngrams": ("ngrams:2",)}
_AGREEMENT = (
    r"(vote|mbr)(?:(?<=mbr):(chrf|bleu|wer|exact|python:[^,]+))?(?:,system=(?P<system>.+?))?"
    r"(?:,softmax=(?P<softmax>[^,]+)(?:,temperature=(?P<temperature>(?=[0.]*[1-9])\d*\.?\d+))?)?"
    r"(?:,weight=(?P<weight>[^,]+))?"
)
_LANGUAGE, _COUNT = "[a-z]{2,3}(_[A-Za-z]+)?", "[1-9][0-9]{0,8}"
# For each option: how its value is shown, the value's pattern, and the features that take it.
_OPTIONS = {
    "text": ("natural|raw", "natural|raw", PRETRAINED),
    "language": ("CODE", _LANGUAGE, PRETRAINED),
    "source-language": ("CODE", _LANGUAGE, ("forward", "reverse")),
    "prompt": ("TEXT", ".*", ("forward", "reverse")),
    "chat": ("yes|no", "yes|no", ("forward", "reverse", "cross-encoder")),
    "end": ("TEXT", ".+", ("lm", "forward", "reverse")),
    "merge": ("N", _COUNT, ("lm", "forward")),
    "vocabulary": ("N", _COUNT, ("lm", "forward")),
    "top": ("K", "[2-9]|[1-9][0-9]{1,8}", PRETRAINED),
    "label": ("CLASS", ".+", ("cross-encoder",)),
}
_FORMS = (*SIMPLE, "consensus", "ngrams:N", *(f"{k}:MODEL" for k in PRETRAINED), "python:FILE:NAME")


@dataclass(frozen=True)
class FeatureSpec:
    """`KIND[:ARGUMENT[,KEY=VALUE…]]`."""

    kind: str
    argument: str = ""
    options: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, name: str) -> "FeatureSpec":
        kind, _, rest = name.partition(":")
        if kind in PRETRAINED and rest:
            model, *pairs = re.split(r",(?=[\w-]+=)", rest)
            options = _options(name, kind, pairs)
            return cls(kind, str(Path(model).resolve()) if Path(model).is_dir() else model, options)
        if name in SIMPLE or re.fullmatch(
            r"ngrams:([1-4]|punctuation)|(python|system):.+|fusion|rrf", name
        ):
            return cls(kind, rest)
        if found := re.fullmatch(_AGREEMENT, name):
            options = {key: value for key, value in found.groupdict().items() if value}
            return cls("mbr", found[2] or ("exact" if found[1] == "vote" else "chrf"), options)
        forms = *_FORMS, "mbr:UTILITY", "vote", "fusion", "rrf", "system:NAME"
        raise RerankError(f"unknown feature {quoted(name)}; choose from {listed(forms, 30)}")

    def __str__(self) -> str:
        options = "".join(f",{key}={value}" for key, value in self.options.items())
        return self.kind + f":{self.argument}" * bool(self.argument) + options

    @property
    def top(self) -> int:
        """How many of a list's best rows a cascade computes it for; 0 if it is for all."""
        return int(self.options.get("top", 0))

    def for_every_row(self) -> "FeatureSpec":
        return replace(self, options={k: v for k, v in self.options.items() if k != "top"})

    @property
    def label(self) -> str:
        # A model names a user's function, but never says where to load it from.
        name = f"python:{self.argument.rpartition(':')[2]}" if self.kind == "python" else str(self)
        name = name.replace(self.argument, self.utility, 1) if self.kind == "mbr" else name
        return PREFIX + escaped(name)

    @property
    def utility(self) -> str:
        return re.sub(r"^python:.*:", "python:", self.argument)


def _options(name: str, kind: str, pairs: list[str]) -> dict[str, str]:
    options = dict(sorted(pair.split("=", 1) for pair in pairs))
    if len(options) < len(pairs):
        raise RerankError(f"feature {quoted(name)}: an option is given twice")
    known = {key: option for key, option in _OPTIONS.items() if kind in option[2]}
    for key, value in options.items():
        if key not in known or not re.fullmatch(known[key][1], value, re.DOTALL):
            choices = ", ".join(f"{key}={option[0]}" for key, option in known.items())
            raise RerankError(f"feature {quoted(name)}: the options are {choices}")
    return options


def escaped(text: str) -> str:
    """Fit to stand in a label of an n-best file."""
    return re.sub(r"[\s%|~]", lambda found: quote(found[0]).replace("~", "%7E"), text)


def specs_named(names: Iterable[str]) -> list[FeatureSpec]:
    return [FeatureSpec.parse(own) for name in names for own in _ALIASES.get(name, (name,))]


def refuse_top(specs: Iterable[FeatureSpec]) -> None:
    if late := [spec for spec in specs if spec.top]:
        raise RerankError(f"feature {quoted(str(late[0]))}: top= needs a model; train with it")


def added_labels(names: Iterable[str]) -> list[str]:
    """The labels of the added features among these dense or sparse names."""
    added = (name for name in names if name.startswith(PREFIX))
    return list(
        dict.fromkeys(n.partition("_")[0] if n.startswith(NGRAM_PREFIX) else n for n in added)
    )


def spec_of(label: str) -> FeatureSpec:
    return FeatureSpec.parse(unquote(label.removeprefix(PREFIX)))
