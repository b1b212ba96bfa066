"""Honest estimates for a training run: on held-out folds, and of its weights as exported."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rerank.errors import RerankError
from rerank.evaluation.scores import Evaluation
from rerank.metrics.judged import Judged
from rerank.progress import progress
from rerank.ragged import members
from rerank.scorers.model import Model
from rerank.settings import Settings

_SAMPLES = 1000


def cross_validated(
    judged: Judged, start: Model, fit: Callable[[np.ndarray], Model], settings: Settings
) -> Evaluation:
    """Rank each list by a model that never saw it. `fit` trains on the lists at some positions."""
    lists, folds = judged.lists, settings.cross_validate or 0
    if len(lists) < 2 * folds:
        raise RerankError(f"cross_validate: {len(lists)} lists are too few for {folds} folds")
    numbers, scores = (
        np.random.default_rng([settings.seed, 2]).permutation(len(lists)) % folds,
        np.empty(lists.rows),
    )
    with progress(settings, "estimating", total=folds) as bar:
        for fold in range(folds):
            model, held = fit(np.flatnonzero(numbers != fold)), np.flatnonzero(numbers == fold)
            inputs = lists.inputs.known_to(model.domains.names)
            scores[members(lists.offsets, held)] = model.row_scores(
                replace(lists.select(held), inputs=inputs)
            )
            bar.update()
    systems = {"start": start.row_scores(lists.without_labels()), "trained": scores}
    return Evaluation.of(judged, systems, samples=_SAMPLES, seed=settings.seed)


def as_exported(model: Model) -> Model:
    """The model as a decoder holds it after `export`: normalised, and in single precision."""
    domains = {
        name: own.normalised().in_single_precision() for name, own in model.domains.weights.items()
    }
    return replace(
        model,
        weights=model.weights.normalised().in_single_precision(),
        domains=replace(model.domains, weights=domains),
    )
