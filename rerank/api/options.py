"""Options that would have no effect are refused."""

from collections.abc import Mapping

from msgspec import Struct, structs

from rerank.errors import RerankError
from rerank.features.annotator import Annotator
from rerank.features.recipe import PRETRAINED
from rerank.metrics import Metric, TextMetric, metric_of
from rerank.metrics.graded import Gain, Ndcg
from rerank.metrics.retrieval import Retrieval
from rerank.settings import FeatureSettings, MetricSettings


def refuse_unused(settings: Struct, uses: Mapping[str, tuple[str, object]]) -> None:
    """`uses` gives, for some options, what they are for and whether there is such a thing."""
    given = {f.name for f in structs.fields(settings) if getattr(settings, f.name) != f.default}
    for names, (purpose, present) in uses.items():
        if not present and (unused := [name for name in names.split() if name in given]):
            raise RerankError(f"--{unused[0].replace('_', '-')} is only for {purpose}")


def require_used(
    settings: FeatureSettings, annotator: Annotator | None = None, *metrics: Metric
) -> None:
    kinds = {recipe.kind for recipe in annotator.recipes.values()} if annotator else set()
    refuse_unused(settings, {"cache precision": ("pretrained models", kinds & set(PRETRAINED))})
    if isinstance(settings, MetricSettings):
        parts = [part for own in metrics or [metric_of(settings)] for _, part, _ in own.terms()]
        types = set(map(type, parts))
        uses = {
            "run": ("the metric retrieval@K", Retrieval in types),
            "qrels ndcg_gain": ("metrics of a ranking", types & {Ndcg, Retrieval}),
            "gains": ("metrics of gains", Gain in types or (Ndcg in types and not settings.qrels)),
            "tokenize lowercase": (
                "metrics of text",
                any(isinstance(p, TextMetric) for p in parts),
            ),
        }
        refuse_unused(settings, uses)
