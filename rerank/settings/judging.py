"""Which features to add to lists, and which metric judges them."""

from typing import Annotated, Literal

from msgspec import Meta

from rerank.settings.fields import Feature, File, Folder, Name, doc
from rerank.settings.reading import ReadSettings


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
