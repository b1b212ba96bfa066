"""`evaluate`: how the first-best, some models and the oracle score, and how surely they differ."""

from typing import Any

from rerank.evaluation.comparison import Comparison
from rerank.evaluation.reading import read_for
from rerank.evaluation.scores import FIRST_BEST, ORACLE, Evaluation
from rerank.formats.references import Lines, ReferencesLike, as_inputs, name_of
from rerank.runtime.threads import limited_to
from rerank.scorers import Model, ModelLike
from rerank.settings import EvaluateSettings, settings_of
from rerank.storage.loading import ListsLike


def evaluate(
    nbest: ListsLike,
    references: ReferencesLike | None = None,
    *models: ModelLike,
    source: Lines | None = None,
    domains: Lines | None = None,
    settings: EvaluateSettings | None = None,
    **options: Any,
) -> Evaluation:
    """Score "first-best", each model and "oracle". `options` are fields of `EvaluateSettings`.

    A model from a file is named by its path; others are "model", "model 2" and so on. Further
    metrics, as in `metric="bleu,chrf"`, are in the result's `other_metrics`. A `feature` that no
    model weighs is scored as a system of its own.
    """
    settings, named = settings_of(EvaluateSettings, settings, options), dict[str, Model]()
    for number, given in enumerate(models, start=1):
        name = name_of(given, "model")
        if name in (*named, FIRST_BEST, ORACLE):
            name += f" {number}"
        named[name] = Model.of(given, settings.scorer).using(settings)
    with limited_to(settings.threads):
        reading = read_for(named.values(), nbest, references, as_inputs(source, domains), settings)
        for label, name in reading.unweighed.items():
            named[name] = Model.of_features(reading.judged[0], [label])
        return Comparison(reading, named, settings).evaluation()
