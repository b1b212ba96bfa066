"""Fitting a cascade as it will run.

A first stage with many weights ranks its own training lists far better than new ones. The second
stage therefore learns from the rows and scores of a first stage that never saw their list.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from rerank.data import Dataset, Lists, Weights, members
from rerank.scorers import Linear, Scorer
from rerank.scorers.cascade import FIRST_STAGE, Cascade, TopRows, merged
from rerank.settings import Settings
from rerank.training.baselines import Guard
from rerank.training.fitters.fitter import Fitter
from rerank.training.fitters.linear import LinearFit, open_penalties
from rerank.training.folds import FEWEST_HELD, USUAL_FOLDS, Fold, k_folds, whole_fold
from rerank.training.optimisers.length_bonus import length_bonus
from rerank.training.plans import CrossValidation, Plan
from rerank.training.prior import Prior
from rerank.training.selection import choice, most_supported
from rerank.training.trainer import Log, Trainer


def fitter(top_rows: TopRows) -> Fitter:
    return Fitter("a cascade", partial(_plan, top_rows), options=("polish", "seeds"))


def _plan(top_rows: TopRows, linear: LinearFit) -> Plan:
    trainer, validation, settings = linear.trainer, linear.validation, linear.trainer.settings
    lists, scores = trainer.dataset.whole.unscaled(), _out_of_fold(linear)
    plain = linear.plan.fit(validation.final)
    bonus = _bonus(lists, scores, settings)
    first = _with_bonus(Linear(plain.weights, plain.sharpness), bonus / plain.sharpness, lists)
    scores = (scores + lists.dense @ bonus) / first.sharpness
    stages = [(lists, scores, *top_rows(lists, scores))]
    if trainer.validation:
        held = trainer.validation.whole.unscaled()
        stages.append((held, first.scores(held), *top_rows(held, first.scores(held))))
    second = _second_stage(linear, [Dataset.of(kept) for *_, kept in stages])
    judging, first_scores, rows, kept = stages[-1]

    def score(fold: Fold) -> np.ndarray:
        scores = second.validation.scores(second.plan)[fold.repeat]
        whole = merged(judging, first_scores * first.sharpness, kept, rows, scores)
        return whole[members(judging.offsets, fold.held)]

    def make(fold: Fold) -> Scorer:
        own, training = second.plan.fit(fold), stages[0][-1]
        own = _with_bonus(own, _bonus(training, own.scores(training), settings), training)
        # On the first stage's scale, so that one sharpness serves both
        vector = own.weights.vector(training) * own.sharpness / first.sharpness
        weights, annotator = Weights.from_vector(vector, training.layout), top_rows.annotator
        shown = "; ".join(f"{name} {weight:#.4g}" for name, [weight] in weights.dense.items())
        trainer.log.remarks.append(f"On the top {top_rows.top}, the weights are {shown}.")
        trainer.log.history += second.trainer.log.history
        cascade = Cascade(first.weights, first.sharpness, weights).using(annotator.settings)
        return replace(cascade, makers=annotator.makers)

    cascade = Plan("cascade", make, score)
    result = linear.plan
    if second.plan.uses(second.trained, validation.final):
        result = choice(validation, (linear.plan, cascade), most_supported)
    if not result.uses(cascade, validation.final):
        trainer.log.remarks.append("The second stage did not beat the first, so the model has one.")
    return result


def _out_of_fold(linear: LinearFit) -> np.ndarray:
    """The first stage's scores for the training rows. Validation lists give none for those."""
    trainer, settings = linear.trainer, linear.trainer.settings
    if not trainer.validation:
        return linear.validation.scores(linear.plan)[0]
    lists = Dataset.of(trainer.dataset.whole.unscaled())
    final = whole_fold(lists)
    folds = (
        k_folds(lists, settings.folds or USUAL_FOLDS, 1, settings.seed)
        if len(lists) >= FEWEST_HELD
        else [final]
    )
    options = linear.setting(linear.validation.final).options
    trainer = replace(trainer, validation=None, options=options, log=Log())
    alone = LinearFit(trainer, CrossValidation(lists, folds, final, settings))
    return alone.validation.scores(alone.plan)[0]


def _second_stage(linear: LinearFit, sets: list[Dataset]) -> LinearFit:
    """On the same folds. It starts from the first stage's order."""
    settings, validation = linear.trainer.settings, linear.validation
    zeros = Weights.zeros(sets[0].head.layout).dense
    start = Weights(zeros | {FIRST_STAGE: [1.0]})
    trainer = Trainer.of(sets, Prior(start), settings, Log())
    own = CrossValidation(sets[-1], validation.folds, validation.final, settings)
    penalties = open_penalties(trainer) if own.is_held_out else ()
    first = Plan.fixed("", Linear(start))
    return LinearFit(trainer, own, Guard(first), penalties, "second stage")


def _bonus(lists: Lists, scores: np.ndarray, settings: Settings) -> np.ndarray:
    return length_bonus(lists, scores) if settings.fit_length else np.zeros(lists.dense.shape[1])


def _with_bonus(scorer: Scorer, bonus: np.ndarray, lists: Lists) -> Scorer:
    vector = scorer.weights.vector(lists)[: len(bonus)] + bonus
    dense = Weights.from_vector(vector, lists.layout).dense
    return replace(scorer, weights=Weights(dense, scorer.weights.sparse))
