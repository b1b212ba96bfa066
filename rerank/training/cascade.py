"""Fitting a cascade as it will run.

A first stage with many weights ranks its own training lists far better than new ones. The second
stage therefore learns from the rows and scores of a first stage that never saw their list.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from rerank.data import Dataset, Lists, Weights, column_names
from rerank.errors import NoSignal, RerankError, option
from rerank.features.annotator import Annotator
from rerank.runtime.progress import progress
from rerank.scorers import Linear, Model
from rerank.scorers.cascade import FIRST_STAGE, Cascade, Shortlister
from rerank.settings import Settings
from rerank.training.fit import fit
from rerank.training.folds import can_fold, split
from rerank.training.networks import fit_scorer
from rerank.training.state import State, softened
from rerank.training.trainer import Trainer

_RUNS_PER_FOLD = 4


def shortlister_of(annotator: Annotator, settings: Settings, by_domain: bool) -> Shortlister | None:
    """If the features ask for a cascade."""
    if not any(recipe.top for recipe in annotator.recipes.values()):
        return None
    if by_domain or settings.scorer != "linear":
        raise RerankError(f"top= needs {option('scorer', 'linear')}, without domains or clusters")
    return Shortlister.of(annotator)


def fit_cascade(trainer: Trainer, shortlister: Shortlister) -> Model:
    first = fit_scorer(trainer).scorer

    def shortlists(lists: Lists, scores: np.ndarray) -> Lists:
        kept = shortlister(lists, scores)[1]
        return replace(kept, extras={k: v for k, v in kept.extras.items() if k != "total"})

    lists, held = trainer.dataset.whole.unscaled(), None
    can_refit = can_fold(trainer.dataset, trainer.settings)
    kept = shortlists(lists, _out_of_fold(trainer, lists) if can_refit else first.scores(lists))
    if trainer.validation:
        held = trainer.validation.whole.unscaled()
        held = shortlists(held, first.scores(held))
    zeros = {label: [0.0] * width for label, width in kept.layout.items()}
    start = Model.of(Weights(zeros | {FIRST_STAGE: [1.0]}))
    settings = structs.replace(trainer.settings, held_out=0.0, check_references=False)
    try:
        result = fit(Dataset.of(kept), held, start, settings)
    except NoSignal:
        result = None
    if not (result and result.improved):
        trainer.remarks.append(
            "The second stage did not beat the first, so the model has only one."
        )
        return Model(first)
    trainer.history += [entry | {"phase": "second stage"} for entry in result.history]
    second, layout = result.model.scorer, result.model.weights.layout
    # On the first stage's scale, so that one sharpness serves both
    vector = np.concatenate([*second.weights.dense.values()]) * second.sharpness / first.sharpness
    named = dict(zip(column_names(layout), vector, strict=True))
    shown = (f"{name} {named[name]:#.4g}" for name in (FIRST_STAGE, *shortlister.annotator.recipes))
    trainer.remarks.append(
        f"On the top {shortlister.top}, the second stage weighs {'; '.join(shown)}."
    )
    cascade = Cascade(first.weights, first.sharpness, Weights.from_vector(vector, layout))
    annotator = shortlister.annotator
    return Model(replace(cascade.using(annotator.settings), makers=annotator.makers))


def blocked_folds(lists: int, count: int) -> np.ndarray:
    """Each list's fold. Neighbours often share a document, so folds are made of long runs."""
    return np.arange(lists) * (count * _RUNS_PER_FOLD) // lists % count


def _out_of_fold(trainer: Trainer, lists: Lists) -> np.ndarray:
    settings, scores = trainer.settings, np.empty(lists.rows)
    numbers = blocked_folds(len(lists), settings.folds)
    for fold in progress(settings, "first stage, by folds", iterable=range(settings.folds)):
        weights = trainer.refit(split(trainer.dataset, numbers == fold)[0], trainer.start)
        if trainer.baseline is not None and trainer.share < 1:
            near = softened(trainer.baseline, trainer.dataset) * State(weights).spread(
                trainer.dataset
            )
            weights = near + trainer.share * (weights - near)
        held = Linear(*trainer.scaling.weights(weights)).scores(lists[numbers == fold])
        scores[(numbers == fold).repeat(lists.sizes)] = held
    return scores
