"""The features that rank judged lists without training."""

from dataclasses import replace

from rerank.data import Lists
from rerank.features.agreement import are_runs
from rerank.features.spec import FeatureSpec, usual_normalisation
from rerank.metrics.base import TextMetric
from rerank.metrics.normalisation import Normalisation
from rerank.metrics.scripts import script_tokenizer
from rerank.metrics.suggestion import are_answers


def rules_for(lists: Lists) -> list[FeatureSpec]:
    """The usual rule, and then agreement under the metric's own utilities. Each treats text as the
    metric does. Rows without text have none."""
    if are_runs(lists):
        return [FeatureSpec("fusion"), FeatureSpec("rrf")]
    if not lists.has_text:
        return []
    metrics = _text_metrics(lists)
    if not metrics:
        utilities = ["exact"] if are_answers(lists.text) else ["chrf", "bleu"]
        return [FeatureSpec("mbr", utility) for utility in utilities]
    usual = "exact" if metrics[0].utility == "exact" else "chrf"
    pairs = [(usual, metrics[0]), *((m.utility, m) for m in metrics if m.utility)]
    rules = [_agreement(utility, metric, lists) for utility, metric in pairs]
    return list({rule.label: rule for rule in rules}.values())


def length_for(lists: Lists) -> FeatureSpec:
    """The length in words; or in letters, if the rows' script has no spaces."""
    tokenize = script_tokenizer(lists.text) or None
    return FeatureSpec("length").under(Normalisation(tokenize=tokenize))


def _text_metrics(lists: Lists) -> list[TextMetric]:
    return [part for _, part, _ in lists.metric.terms() if isinstance(part, TextMetric)]


def _agreement(utility: str, metric: TextMetric, lists: Lists) -> FeatureSpec:
    own = metric.normalisation
    # A tokeniser that the feature would take anyway stays out of its label.
    is_usual = own.tokenize == usual_normalisation(utility, own).tokenize
    if is_usual and not any(map(script_tokenizer, lists.inputs.references[:1])):
        own = replace(own, tokenize=None)
    return FeatureSpec("mbr", utility).under(own)
