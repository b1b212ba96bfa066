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


def metric_of(settings: MetricSettings) -> Metric:
    """The metric that `settings.metric` names, or a mix such as `bleu-0.5*ter`."""
    text = settings.metric.lower().replace(" ", "")
    if re.fullmatch(_NAMES, text):
        return _single(text, settings)
    if not re.fullmatch(f"(?:{_TERM})+", text):
        names = ", ".join([*TEXT_METRICS, "ndcg@K", "gain", "cost", "retrieval@K"])
        raise RerankError(
            f"metric: choose from {names}, or a mix such as bleu-ter; not {settings.metric!r}"
        )
    parts = []
    for sign, weight, name in re.findall(_TERM + r"(?=[-+][\w.]|$)", text):
        part = _single(name, settings)
        if (sign == "-") != (part.sign < 0):
            raise RerankError(
                f"metric: a mix is maximised, so {name} needs a {'-' if part.sign < 0 else '+'}"
            )
        parts.append((float(weight or 1), part))
    return Mix(text, tuple(parts))


def _single(text: str, settings: MetricSettings) -> Metric:
    name, _, depth = text.partition("@")
    if name == "ndcg":
        return Ndcg(f"NDCG@{depth or 10}", depth=int(depth or 10))
    if name == "retrieval":
        return Retrieval(
            f"retrieved NDCG@{depth or 10}", 1, int(depth or 10), settings.run, settings.qrels
        )
    if name in ("gain", "cost"):
        return Gain(name, 1 if name == "gain" else -1)
    return TEXT_METRICS[name](settings.tokenize, settings.lowercase, settings.remove)
