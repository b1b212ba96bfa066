"""Metrics, as statistics of rows that add up over a corpus. One file for each kind."""

import re

from rerank.errors import RerankError
from rerank.metrics.base import Metric, References, TextMetric
from rerank.metrics.bleu import Bleu
from rerank.metrics.chrf import Chrf, ChrfPlusPlus
from rerank.metrics.edits import Cer, Ter, Wer
from rerank.metrics.graded import Gain, Ndcg
from rerank.metrics.mix import Mix
from rerank.metrics.retrieval import Retrieval
from rerank.settings import MetricSettings

__all__ = ["Bleu", "Metric", "References", "TextMetric", "metric_of"]

TEXT_METRICS: dict[str, type[TextMetric]] = {
    "bleu": Bleu,
    "chrf++": ChrfPlusPlus,
    "chrf": Chrf,
    "ter": Ter,
    "wer": Wer,
    "cer": Cer,
}
_NAMES = "|".join(
    [*map(re.escape, TEXT_METRICS), "gain", "cost", r"(?:ndcg|retrieval)(?:@[1-9]\d{0,8})?"]
)
_TERM = rf"([-+]|^)(?:(\d*\.?\d+)\*)?({_NAMES})"


def metric_of(settings: MetricSettings, signature: str = "") -> Metric:
    """The metric that `settings.metric` names, or a mix such as `bleu-0.5*ter`. What the settings
    leave open is as in the `signature` of a model or a store."""
    known = _options_in(signature)
    default = signature.partition(": ")[0] if ": " in signature else next(iter(known), "bleu")
    text = (settings.metric or default).lower().replace(" ", "")
    if re.fullmatch(_NAMES, text):
        return _single(text, settings, known.get(text, {}))
    if not re.fullmatch(f"(?:{_TERM})+", text):
        names = ", ".join([*TEXT_METRICS, "ndcg@K", "gain", "cost", "retrieval@K"])
        raise RerankError(
            f"metric: choose from {names}, or a mix such as bleu-ter; not {settings.metric!r}"
        )
    parts = []
    for sign, weight, name in re.findall(_TERM + r"(?=[-+][\w.]|$)", text):
        part = _single(name, settings, known.get(name, {}))
        if (sign == "-") != (part.sign < 0):
            raise RerankError(
                f"metric: a mix is maximised, so {name} needs a {'-' if part.sign < 0 else '+'}"
            )
        parts.append((float(weight or 1), part))
    return Mix(text, tuple(parts))


def _options_in(signature: str) -> dict[str, dict[str, str]]:
    """The options of each metric in a signature, by the name that `--metric` gives it."""
    parts = (part.split("|") for part in signature.rpartition(": ")[2].split("; ") if part)
    return {
        name.lower().replace("retrieved ndcg", "retrieval"): dict(o.split(":", 1) for o in options)
        for name, *options in parts
    }


def _single(text: str, settings: MetricSettings, known: dict[str, str]) -> Metric:
    name, _, given = text.partition("@")
    depth = int(given or 10)
    gain = settings.ndcg_gain or known.get("gain") or ("linear" if settings.qrels else "exp")
    if name == "ndcg":
        return Ndcg(f"NDCG@{depth}", 1, depth, gain, settings.qrels)
    if name == "retrieval":
        return Retrieval(f"retrieved NDCG@{depth}", 1, depth, gain, settings.qrels, settings.run)
    if name in ("gain", "cost"):
        return Gain(name, 1 if name == "gain" else -1)
    kind, lowercase = TEXT_METRICS[name], settings.lowercase
    if lowercase is None:
        lowercase = known["case"] == "lc" if known else kind.lowercase
    remove: tuple[str, ...] = settings.remove
    remove = remove or tuple(known.get("remove", "").replace(",", " ").split())
    return kind(settings.tokenize or known.get("tok") or kind.tokenize, lowercase, remove)
