"""Learning to compose. The places are lists like any others, so the usual training fits them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
from msgspec import structs

from rerank.compose.alternatives import Evidence, as_lists, columns_of, places_of
from rerank.compose.columns import count_ngrams, count_outcomes
from rerank.compose.composition import Composition
from rerank.compose.places import Places
from rerank.compose.ranked import Ranked
from rerank.compose.rewrites import Rewrites
from rerank.compose.trust import Bags, row_weights
from rerank.compose.words import Words
from rerank.data import Dataset, Inputs, Lists, Texts, Weights, owners
from rerank.errors import NoSignal, RerankError, option
from rerank.features.annotator import Annotator
from rerank.features.rules import own_scores
from rerank.features.spec import NEED_SOURCE, PRETRAINED
from rerank.metrics import BaseMetric, judged
from rerank.metrics.accuracy import Accuracy
from rerank.metrics.base import TextMetric
from rerank.metrics.edits import Ter, Wer
from rerank.metrics.graded import Gain
from rerank.metrics.normalisation import Normalisation
from rerank.metrics.tokenize import without_markup
from rerank.runtime.job import Job
from rerank.scorers.composer import Composer
from rerank.settings import Settings
from rerank.settings.training import AUTO
from rerank.training.fitters.choice import fitter_of
from rerank.training.folds import FEWEST_HELD, k_folds, whole_fold
from rerank.training.plans import scores_of
from rerank.training.prepare.voters import regular_systems
from rerank.training.problem import Composed, Outcome, Problem
from rerank.training.selection import first_supported, in_proportion, support
from rerank.training.trainer import Log

_CONTEXT = 16  # Words on each side of a place, so that judging it does not grow with the text
_WHOLE_TEXT = 1 << 30
_COUNTING_FOLDS = 10
_SOFTNESS = 0.05  # BLEU's corner at the references' length would make any other word free.
# In units of the median margin of the edits that seem to gain
_THRESHOLDS, _WORD_BONUSES = (0, 0.25, 0.5, 1, 2), (-0.4, -0.2, 0, 0.2, 0.4, 0.8)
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
        composition = composer(
            _clean(validation.judging, given.settings), scores, problem.annotator
        )
    both = np.stack([lists.list_statistics(scores), composition.statistics(lists)])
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
    lists, settings = _clean(problem.training, problem.settings), problem.settings
    normalisation = _text_metrics(lists.metric)[0].normalisation
    normalisation = Normalisation(normalisation.lowercase, normalisation.normalise)
    references = [
        without_markup(x.take(lists.ids), settings.remove) for x in lists.inputs.references
    ]
    folds = np.empty(len(lists), np.int64)
    for number, fold in enumerate(k_folds(problem.training, _COUNTING_FOLDS, 1, settings.seed)):
        folds[fold.held] = number

    rewrites = Rewrites(np.empty(0, np.int64), Texts.of([]))
    by_word = all(map(_counts_errors, _text_metrics(lists.metric)))
    if by_word and settings.rewrites:
        rewrites = Rewrites.of(Ranked.of(lists, scores, normalisation, references), folds)
    ranked = Ranked.of(lists, scores, normalisation, references, rewrites.new)
    places = places_of(ranked, rewrites, by_word, folds)
    if not len(places):
        raise NoSignal("the rows do not differ")
    annotator = _judges(problem)
    needs_source = any(spec.kind in NEED_SOURCE for spec in annotator.specs.values())
    context = _WHOLE_TEXT if needs_source else _CONTEXT
    small = as_lists(ranked, places, context)
    changes = lists.metric.statistics(small, small.inputs.references).astype(np.float64)
    changes -= changes[places.offsets[:-1]].repeat(small.sizes, axis=0)
    picked = lists.list_statistics(scores)
    gains = _gains(lists.metric, picked.sum(axis=0), changes)

    weights, voters = None, None
    if settings.voices:
        bags = Bags.of(Words.of(lists.text, normalisation), lists.offsets)
        weights, voters = row_weights(lists, bags)
    evidence = Evidence(
        rewrites,
        count_ngrams(ranked, folds),
        count_outcomes(places, gains, folds),
        voters,
        regular_systems(problem.training) if settings.voices else [],
        own_scores(lists),
        by_word,
    )
    columns = columns_of(ranked, places, scores, weights if voters else None, evidence, folds)
    small = annotator(small.with_columns(columns))
    # Without text or a source, a search leaves out what suits only whole rows, such as MBR.
    small = replace(small, inputs=Inputs(has_text=False), extras={"gain": gains})
    outcome = train(_as_problem(judged(small, (), _Saving()), problem, annotator))
    held_out = outcome.validation.scores(outcome.plan)[0]
    biases = _biases(lists.metric, places, held_out, picked, changes, folds)
    scorer = outcome.plan.fit(outcome.problem.final)
    composer = Composer(scorer, evidence, normalisation, context, *biases[-1].tolist())
    held_out = places.biased(held_out, *biases[folds[places.alternatives.lists]].T)
    return composer, Composition.of(ranked, places, places.winners(held_out))


def _clean(dataset: Dataset, settings: Settings) -> Lists:
    lists = dataset.whole.load()
    return replace(lists, text=without_markup(lists.text, settings.remove))


class _Saving(Gain):
    is_unbounded = False  # A long edit that loses much is no outlier.


def _gains(metric: BaseMetric, totals: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """What each edit alone does to the corpus score, times the corpus's size."""
    before, after = (metric.smooth_score(own.T, _SOFTNESS) for own in (totals, totals + changes))
    return (after - before) * totals[metric.size_column]


def _biases(
    metric: BaseMetric,
    places: Places,
    scores: np.ndarray,
    picked: np.ndarray,
    changes: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """[folds + 1, 2]: the threshold and the bonus for words that the other folds support, and
    last those that all do. Edits are scored one by one, but together they set the text's length."""
    margins = scores - scores[places.offsets[owners(places.offsets)]]
    unit = np.median(margins[margins > 0]) if (margins > 0).any() else 1.0
    trials = unit * np.array(list(product(_THRESHOLDS, _WORD_BONUSES)))
    statistics = np.tile(picked, (len(trials), 1, 1))
    for own, trial in zip(statistics, trials, strict=True):
        chosen = places.winners(places.biased(scores, *trial))
        np.add.at(own, places.alternatives.lists[chosen], changes[chosen])
    others = (statistics[:, folds != fold] for fold in range(folds.max() + 2))
    return np.array([in_proportion(support(metric, own)) @ trials for own in others])


def _counts_errors(metric: TextMetric) -> bool:
    """Whether there is one right wording, as for a transcript."""
    return isinstance(metric, Wer | Accuracy) and not isinstance(metric, Ter)


def _as_problem(small: Lists, whole: Problem, annotator: Annotator) -> Problem:
    """The user's method and scorer serve, unless that was made for the rows themselves."""
    settings, dataset = whole.settings, Dataset.of(small)
    scorer = settings.scorer if settings.scorer in ("linear", "mlp", "trees") else AUTO
    settings = structs.replace(settings, scorer=scorer, search=True)
    fitter, start = fitter_of(settings, Job()), Weights.zeros(small.layout)
    final = whole_fold(dataset)
    return Problem(
        [dataset], start, None, True, final, fitter, annotator, settings, Log(), are_places=True
    )


def _judges(problem: Problem) -> Annotator:
    """Those of the user's features that can judge a text by itself."""
    specs = [spec.for_every_row() for spec in problem.annotator.specs.values()]
    return problem.annotator.for_weights(spec.label for spec in specs if spec.kind in _JUDGES)


def _text_metrics(metric: BaseMetric) -> list[TextMetric]:
    parts = [part for _, part, _ in metric.terms()]
    texts = [part for part in parts if isinstance(part, TextMetric)]
    return texts if len(texts) == len(parts) else []
