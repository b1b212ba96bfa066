"""`train`: from lists and references to a model."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from rerank.api.inputs import (
    ListsLike,
    ModelLike,
    ReferencesLike,
    as_model,
    as_settings,
    judge,
    read_lists,
)
from rerank.api.result import TrainResult
from rerank.errors import RerankError, listed
from rerank.evaluation.scores import Evaluation
from rerank.lists import Lists, require_same_features
from rerank.metrics.judged import Judged
from rerank.parallel import limited_to
from rerank.scorers.model import Model
from rerank.settings import Settings
from rerank.training.distil import distilled
from rerank.training.fit import Trainer
from rerank.training.methods import method_named
from rerank.training.problem import Method, Problem
from rerank.training.scaling import Scaling
from rerank.version import __version__
from rerank.weights import Weights

log = logging.getLogger("rerank")


def train(
    nbest: ListsLike,
    references: ReferencesLike,
    *,
    init: ModelLike | None = None,
    validation: tuple[ListsLike, ReferencesLike] | None = None,
    settings: Settings | None = None,
    **options: Any,
) -> TrainResult:
    """Fit a scorer, so that the rows that it ranks first score well.

    Args:
        nbest: `Lists`, or n-best files to pool.
        references: a file, or for each reference a file or a list of lines.
        init: start weights: a moses.ini, a weights file, a model or a dictionary.
        validation: other lists and their references, to stop early by.
        options: fields of `Settings`, such as `method="mira"`. They override `settings`.
    """
    settings = as_settings(Settings, settings, options)
    if validation and settings.held_out:
        raise RerankError("give validation lists or a held-out share, not both")
    given = None if init is None else as_model(init).linear_weights()
    with limited_to(settings.threads), ThreadPoolExecutor(1) as background:
        # Importing torch takes as long as reading the lists, so the two overlap.
        method = background.submit(method_named, settings.method)
        lists, start = _with_start(read_lists(nbest), given)
        sets = {"training": judge(lists, references, settings)}
        if validation:
            held = read_lists(validation[0]).in_layout(lists.layout, "the training lists")
            sets["validation"] = judge(held, validation[1], settings)
        elif settings.held_out:
            sets = _hold_out(sets["training"], settings)
        scaling = Scaling.of(sets["training"].lists, start)
        problems = {name: Problem.of(judged, scaling) for name, judged in sets.items()}
        _require_signal(problems["training"], scaling)
        _require_support(method.result(), scaling, settings)
        trainer = Trainer(
            method.result(), problems["training"], problems.get("validation"), scaling, settings
        )
        return _fit(trainer, sets)


def _with_start(lists: Lists, given: Weights | None) -> tuple[Lists, Weights]:
    """Settle which features are dense, and give each of those a start weight."""
    start = (given or Weights({})).named_for(lists.layout)
    # A name with an underscore reads as sparse, but one that is on every row is a dense feature.
    lists = lists.with_dense([*start.dense, *lists.sparse.on_every_row()])
    start = start.named_for(lists.layout)
    new = {label: width for label, width in lists.layout.items() if label not in start.dense}
    if start.dense.keys() - lists.layout.keys():
        new = {}  # So that the error names both sides.
    require_same_features({**start.layout, **new}, "the start weights", lists.layout, "the lists")
    if given and new:
        log.warning("features without a start weight start from 0: %s", listed(new))
    dense = {label: start.dense.get(label, [0.0] * width) for label, width in lists.layout.items()}
    return lists, Weights(dense, start.sparse)


def _hold_out(judged: Judged, settings: Settings) -> dict[str, Judged]:
    order = np.random.default_rng(settings.seed).permutation(len(judged.lists))
    held, kept = np.split(order, [round(settings.held_out * len(order))])
    if not (len(held) and len(kept)):
        raise RerankError(
            f"held_out: {len(order)} lists are too few to split at {settings.held_out}"
        )
    return {"training": judged.select(np.sort(kept)), "validation": judged.select(np.sort(held))}


def _require_signal(problem: Problem, scaling: Scaling) -> None:
    if problem.sizes.max() == 1:
        raise RerankError("no signal to train on: every list has one distinct row")
    if not scaling.deviation.any():
        raise RerankError("no signal to train on: no feature varies within any list")
    if problem.metric.score(problem.judged.totals(problem.judged.oracle)) == 0:
        cause = f"even the best rows have {problem.metric.name} 0; are these the right references?"
        raise RerankError(f"no signal to train on: {cause}")
    if not problem.gains.any():
        raise RerankError(
            f"no signal to train on: each list's rows all have the same {problem.metric.name}"
        )


def _require_support(method: Method, scaling: Scaling, settings: Settings) -> None:
    if settings.scorer == "mlp" and not method.network_penalties:
        raise RerankError(f"{settings.method} trains linear scorers only")
    if settings.scorer == "mlp" and settings.polish:
        raise RerankError("polish is for linear scorers only")
    if settings.scorer == "mlp" and not scaling.deviation[: scaling.width].any():
        raise RerankError("an MLP needs dense features that vary")
    if scaling.names and not method.trains_sparse:
        log.warning(
            "%s does not tune sparse features, so they keep their start weights", settings.method
        )


def _fit(trainer: Trainer, sets: dict[str, Judged]) -> TrainResult:
    scaling, settings = trainer.scaling, trainer.settings
    step = trainer.fit(scaling.scaled(scaling.start_vector))
    weights, sharpness = scaling.weights(step.weights)
    start, model = Model(scaling.start), Model(weights, sharpness, step.network)

    def evaluate(judged: Judged, **models: Model) -> Evaluation:
        return Evaluation.of(
            judged, {name: m.best_rows(judged.lists) for name, m in models.items()}
        )

    # The verdict comes from the finished model on the original features, as `apply` would run it.
    scores = {name: evaluate(judged, start=start, trained=model) for name, judged in sets.items()}
    selector = list(sets)[-1]
    before, after = (scores[selector][system].score for system in ("start", "trained"))
    about: dict[str, Any] = {
        "rerank": __version__,
        "method": settings.method,
        "metric": scores[selector].signature,
    }
    if step.network and after > before:
        linear = Model(scaling.weights(distilled(trainer.problem, step, settings))[0])
        score = evaluate(sets[selector], linear=linear)["linear"].score
        about["distilled"] = {"score": score, "mlp_score": after, "signature": about["metric"]}
        model = replace(model, distilled=linear.weights)

    name = scores[selector].metric
    if after > before:
        verdict = f"{name} on the {selector} lists rose by {after - before:.2f}."
    else:
        model = start
        verdict = (
            f"Training did NOT improve {name} on the {selector} lists ({before:.2f} at the start, "
            f"{after:.2f} after), so the model holds the start weights."
        )
    remarks = [*_remarks(trainer, model, sets["training"]), verdict]
    return TrainResult(
        replace(model, about=about),
        scaling.start,
        scores,
        after > before,
        trainer.history,
        remarks,
        settings,
    )


def _remarks(trainer: Trainer, model: Model, judged: Judged) -> list[str]:
    settings, name, remarks = trainer.settings, judged.metric.name, []
    if settings.method == "perceptron":
        reachable = np.logical_or.reduceat(judged.is_reference, judged.lists.offsets[:-1])
        remarks.append(f"References reachable: {reachable.sum():,} of {len(reachable):,}.")
    for phase, choice in trainer.choices.items():
        remarks.append(
            f"Cross-validation ({phase}) chose penalty {choice.penalty:g}; "
            f"held-out {name} {choice.score:.2f}."
        )
    if trainer.seed_scores:
        own = np.array(trainer.seed_scores)
        spread = (
            f"{own.mean():.2f} ± {own.std(ddof=1):.2f}, from {own.min():.2f} to {own.max():.2f}"
        )
        remarks.append(f"The model averages {len(own)} seeds, whose {name} was {spread}.")
    if settings.scorer == "mlp" and not model.network:
        remarks.append("The MLP did not beat the linear scorer, so the model is linear.")
    return remarks
