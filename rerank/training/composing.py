"""Learning to compose. The places are lists like any others, so the usual training fits them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import structs

from rerank.compose.alternatives import Evidence, as_lists, columns_of, places_of
from rerank.compose.columns import count_ngrams, count_outcomes
from rerank.compose.composition import Composition
from rerank.compose.ranked import Ranked
from rerank.compose.rewrites import Rewrites
from rerank.compose.trust import Bags, row_weights
from rerank.compose.words import Words
from rerank.data import Dataset, Lists, Weights
from rerank.errors import NoSignal, RerankError, option
from rerank.features.annotator import Annotator
from rerank.features.rules import own_scores
from rerank.features.spec import NEED_SOURCE, PRETRAINED
from rerank.metrics import BaseMetric, judged
from rerank.metrics.base import TextMetric
from rerank.metrics.normalisation import Normalisation
from rerank.runtime.job import Job
from rerank.scorers.composer import Composer
from rerank.settings.training import AUTO
from rerank.training.fitters.choice import fitter_of
from rerank.training.folds import FEWEST_HELD, k_folds, whole_fold
from rerank.training.plans import scores_of
from rerank.training.prepare.voters import regular_systems
from rerank.training.problem import Composed, Outcome, Problem
from rerank.training.selection import first_supported, support
from rerank.training.trainer import Log

_CONTEXT = 16  # Words on each side of a place, so that judging it does not grow with the text
_WHOLE_TEXT = 1 << 30
_COUNTING_FOLDS = 10
_JUDGES = (*PRETRAINED, "python", "ngrams", "repeats", "copied")  # Features that need just one text

Train = Callable[[Problem], Outcome]


def with_composer(given: Problem, train: Train) -> Outcome:
    """A model that picks rows, and a composer if held-out lists clearly prefer that."""
    _require_composable(given.training.head)
    picking = train(given)
    problem, validation = picking.problem, picking.validation
    if len(problem.training) < FEWEST_HELD:
        return _without(picking, f"Composing needs at least {FEWEST_HELD} lists")
    scores = validation.scores(picking.plan)[0]
    lists, on_training = validation.judging.whole.load(), scores
    if has_validation := len(problem.sets) > 1:
        scorer = picking.plan.fit(problem.final)
        on_training = scorer.sharpness * scores_of(scorer, problem.training.whole.load())
    try:
        composer, composition = _fitted(problem, on_training, train)
    except NoSignal:
        return _without(picking, "No edit changes the metric")
    if has_validation:
        composition = composer(lists, scores, problem.annotator)
    statistics = lists.metric.statistics(composition.as_lists(lists), lists.inputs.references)
    both = np.stack([lists.list_statistics(scores), statistics])
    if first_supported(supports := support(lists.metric, both))[0]:
        picking = replace(picking, composed=Composed(None, both[1], False))
        return _without(picking, "Composing did not clearly gain")
    edits, rewrites = len(composition.rows), np.count_nonzero(composition.rows < 0)
    problem.log.remarks.append(
        f"Composing made {edits:,} edits in {len(lists):,} held-out lists; "
        f"{rewrites:,} were rewrites that no row proposed."
    )
    return replace(picking, composed=Composed(composer, both[1], not supports[0]))


def _require_composable(lists: Lists) -> None:
    if not (lists.has_text and _text_metrics(lists.metric)):
        advice = "a metric that compares the rows' text with references, such as WER"
        raise RerankError(f"{option('compose')} needs {advice}, and not {lists.metric.name}")


def _without(outcome: Outcome, cause: str) -> Outcome:
    outcome.problem.log.remarks.append(f"{cause}, so the model picks whole rows.")
    return outcome


def _fitted(problem: Problem, scores: np.ndarray, train: Train) -> tuple[Composer, Composition]:
    """Also the texts that it gives each training list without having seen that."""
    lists, settings = problem.training.whole.load(), problem.settings
    normalisation = _text_metrics(lists.metric)[0].normalisation
    normalisation = Normalisation(normalisation.lowercase, normalisation.normalise)
    references = [reference.take(lists.ids) for reference in lists.inputs.references]
    folds = np.empty(len(lists), np.int64)
    for number, fold in enumerate(k_folds(problem.training, _COUNTING_FOLDS, 1, settings.seed)):
        folds[fold.held] = number

    rewrites = Rewrites.of(Ranked.of(lists, scores, normalisation, references), folds)
    ranked = Ranked.of(lists, scores, normalisation, references, rewrites.new)
    places = places_of(ranked, rewrites, folds)
    if not len(places):
        raise NoSignal("the rows do not differ")
    annotator = _judges(problem)
    needs_source = any(spec.kind in NEED_SOURCE for spec in annotator.specs.values())
    context = _WHOLE_TEXT if needs_source else _CONTEXT
    small = as_lists(ranked, places, context)
    small = judged(small, small.inputs.references, lists.metric)

    weights, voters = None, None
    if settings.voices:
        bags = Bags.of(Words.of(lists.text, normalisation), lists.offsets)
        weights, voters = row_weights(lists, bags)
    gains = lists.metric.raw_gains(small, Dataset.of(small).typical)
    evidence = Evidence(
        rewrites,
        count_ngrams(ranked, folds),
        count_outcomes(places, gains, folds),
        voters,
        regular_systems(problem.training) if settings.voices else [],
        own_scores(lists),
    )
    columns = columns_of(ranked, places, scores, weights if voters else None, evidence, folds)
    small = annotator(small.with_columns(columns))
    # Without text or a source, a search leaves out what suits only whole rows, such as MBR.
    small = replace(small, inputs=replace(small.inputs, source=None, has_text=False))
    outcome = train(_as_problem(small, problem, annotator))
    held_out = outcome.validation.scores(outcome.plan).mean(axis=0)
    composer = Composer(outcome.plan.fit(outcome.problem.final), evidence, normalisation, context)
    return composer, Composition.of(ranked, places, places.winners(held_out, apart=True))


def _as_problem(small: Lists, whole: Problem, annotator: Annotator) -> Problem:
    """The user's method and scorer serve, unless that was made for the rows themselves."""
    settings, dataset = whole.settings, Dataset.of(small)
    scorer = settings.scorer if settings.scorer in ("linear", "mlp", "trees") else AUTO
    settings = structs.replace(settings, scorer=scorer, search=True)
    fitter, start = fitter_of(settings, Job()), Weights.zeros(small.layout)
    final = whole_fold(dataset)
    return Problem([dataset], start, None, True, final, fitter, annotator, settings, Log())


def _judges(problem: Problem) -> Annotator:
    """Those of the user's features that can judge a text by itself."""
    specs = [spec.for_every_row() for spec in problem.annotator.specs.values()]
    return problem.annotator.for_weights(spec.label for spec in specs if spec.kind in _JUDGES)


def _text_metrics(metric: BaseMetric) -> list[TextMetric]:
    parts = [part for _, part, _ in metric.terms()]
    texts = [part for part in parts if isinstance(part, TextMetric)]
    return texts if len(texts) == len(parts) else []
