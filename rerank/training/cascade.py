"""Fitting a cascade as it will run.

A first stage with many weights ranks its own training lists far better than new ones. The second
stage therefore learns from the rows and scores of a first stage that never saw their list.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from rerank.data import Dataset, Lists, Weights
from rerank.errors import NoSignal, RerankError, option
from rerank.features.annotator import Annotator
from rerank.runtime.progress import progress
from rerank.scorers import Linear, Model
from rerank.scorers.cascade import FIRST_STAGE, Cascade, Shortlister
from rerank.scorers.linear import Scorer
from rerank.settings import Settings
from rerank.training.fit import fit
from rerank.training.folds import can_fold, split
from rerank.training.length_bonus import length_bonus
from rerank.training.networks import fit_scorer
from rerank.training.state import partway
from rerank.training.trainer import Trainer

_RUNS_PER_FOLD = 4


def shortlister_of(annotator: Annotator, settings: Settings, by_domain: bool) -> Shortlister | None:
    """If the features ask for a cascade."""
    if not any(spec.top for spec in annotator.specs.values()):
        return None
    if by_domain or settings.scorer != "linear":
        raise RerankError(f"top= needs {option('scorer', 'linear')}, without domains or clusters")
    return Shortlister.of(annotator)


def fit_cascade(trainer: Trainer, shortlister: Shortlister) -> Model:
    plain, lists = fit_scorer(trainer), trainer.dataset.whole.unscaled()
    can_refit = can_fold(trainer.dataset, trainer.settings)
    scores = _out_of_fold(trainer, lists) if can_refit else plain.scorer.scores(lists)
    first, scores = _lengthened(plain.scorer, lists, scores, trainer.settings)
    kept, held = shortlister(lists, scores)[1], None
    if trainer.validation:
        held = trainer.validation.whole.unscaled()
        held = shortlister(held, first.scores(held))[1]
    if not (second := _second_stage(trainer, kept, held)):
        trainer.remarks.append("The second stage did not beat the first, so the model has one.")
        return plain
    # On the first stage's scale, so that one sharpness serves both
    vector = second.weights.vector(kept) * second.sharpness / first.sharpness
    weights, annotator = Weights.from_vector(vector, kept.layout), shortlister.annotator
    shown = (f"{name} {weight:#.4g}" for name, [weight] in weights.dense.items())
    trainer.remarks.append(f"On the top {shortlister.top}, the weights are {'; '.join(shown)}.")
    cascade = Cascade(first.weights, first.sharpness, weights).using(annotator.settings)
    return Model(replace(cascade, makers=annotator.makers))


def _second_stage(trainer: Trainer, kept: Lists, held: Lists | None) -> Scorer | None:
    """It starts from the first stage's order, and has no use for the decoder's total."""
    kept = replace(kept, extras={key: x for key, x in kept.extras.items() if key != "total"})
    zeros = {label: [0.0] * width for label, width in kept.layout.items()}
    start = Model.of(Weights(zeros | {FIRST_STAGE: [1.0]}))
    settings = structs.replace(trainer.settings, held_out=0.0, check_references=False)
    try:
        result = fit(Dataset.of(kept), held, start, settings)
    except NoSignal:
        return None
    if not result.improved:
        return None
    trainer.history += [entry | {"phase": "second stage"} for entry in result.history]
    return _lengthened(result.model.scorer, kept, result.model.scorer.scores(kept), settings)[0]


def _lengthened(
    scorer: Scorer, lists: Lists, scores: np.ndarray, settings: Settings
) -> tuple[Scorer, np.ndarray]:
    """The scorer and its scores, with any bonus for length."""
    if not settings.fit_length:
        return scorer, scores
    bonus = length_bonus(lists, scores)
    dense = Weights.from_vector(
        scorer.weights.vector(lists)[: len(bonus)] + bonus, lists.layout
    ).dense
    return replace(
        scorer, weights=Weights(dense, scorer.weights.sparse)
    ), scores + lists.dense @ bonus


def blocked_folds(lists: int, count: int) -> np.ndarray:
    """Each list's fold. Neighbours often share a document, so folds are made of long runs."""
    return np.arange(lists) * (count * _RUNS_PER_FOLD) // lists % count


def _out_of_fold(trainer: Trainer, lists: Lists) -> np.ndarray:
    settings, scores = trainer.settings, np.empty(lists.rows)
    numbers = blocked_folds(len(lists), settings.folds)
    for fold in progress(settings, "first stage, by folds", iterable=range(settings.folds)):
        weights = trainer.refit(split(trainer.dataset, numbers == fold)[0], trainer.start)
        if trainer.baseline is not None and trainer.share < 1:
            weights = partway(trainer.baseline, weights, trainer.share, trainer.dataset)
        held = Linear(*trainer.scaling.weights(weights)).scores(lists[numbers == fold])
        scores[(numbers == fold).repeat(lists.sizes)] = held
    return scores
