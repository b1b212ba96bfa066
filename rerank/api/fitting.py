"""From judged lists to a model, and a verdict on it."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from rerank.api.estimating import as_exported
from rerank.api.preparing import (
    hold_out,
    require_signal,
    require_support,
    with_start,
)
from rerank.api.result import TrainResult
from rerank.domains.training import DomainTrainer, Resources
from rerank.evaluation.survey import Survey
from rerank.metrics import TextMetric
from rerank.metrics.judged import Judged
from rerank.parts import Parts
from rerank.scorers.model import Model
from rerank.settings import Settings
from rerank.training.distil import distilled
from rerank.training.fit import Trainer
from rerank.training.methods import method_named
from rerank.training.scaling import Scaling
from rerank.training.sharded import corpus_of
from rerank.version import __version__


def fit_lists(
    judged: Judged | Survey,
    given: Model | None,
    settings: Settings,
    validation: Judged | None = None,
    resources: Resources | None = None,
) -> TrainResult:
    """`train`, once the lists are judged."""
    survey = judged if isinstance(judged, Survey) else Survey.of(Parts.whole(judged))
    parts, start = with_start(survey.parts, given.linear_weights() if given else None)
    sets = {"training": replace(survey, parts=parts)}
    if validation:
        lists = validation.lists.in_layout(parts.any().lists.layout, "the training lists")
        sets["validation"] = Survey.of(Parts.whole(replace(validation, lists=lists)))
    elif settings.held_out:
        kept, held = map(sets["training"].select, hold_out(len(parts), settings))
        sets = {"training": kept, "validation": held}
    scaling = Scaling.of(sets["training"].parts.map(attrgetter("lists"), keep=False), start)
    problems = {name: corpus_of(own.parts, scaling) for name, own in sets.items()}
    require_signal(problems["training"], scaling, sets["training"].oracle)
    method = method_named(settings.method)
    require_support(method, scaling, settings)
    trainer = Trainer(method, problems["training"], problems.get("validation"), scaling, settings)
    return _fit(trainer, sets, given, resources or Resources())


def _fit(
    trainer: Trainer, sets: dict[str, Survey], given: Model | None, resources: Resources
) -> TrainResult:
    scaling, settings = trainer.scaling, trainer.settings
    start, by_domain = Model(scaling.start), DomainTrainer(trainer, resources)
    if settings.extend and given:
        start, model = by_domain.extend(given)
    elif settings.clusters or sets["training"].best.lists.inputs.labels or resources.tables:
        model = by_domain.fit()
        # Should training fail, the start weights must still accept the same labels.
        start = replace(
            start,
            domains=replace(
                model.domains, weights=dict.fromkeys(model.domains.weights, scaling.start)
            ),
        )
    else:
        step = trainer.fit(scaling.scaled(scaling.start_vector))
        model = Model(*scaling.weights(step.weights), step.network)
        if step.network:
            model = replace(
                model, distilled=scaling.weights(distilled(trainer.problem, step, settings))[0]
            )

    # The verdict comes from the finished model on the original features, as `apply` would run it.
    scores = {name: own.evaluate(start=start, trained=model) for name, own in sets.items()}
    selector = list(sets)[-1]
    name, signature = scores[selector].metric, scores[selector].signature
    before, after = (scores[selector][system].score for system in ("start", "trained"))
    about: dict[str, Any] = {"rerank": __version__, "method": settings.method, "metric": signature}
    metric = trainer.problem.metric
    gain = metric.sign * (after - before)
    if gain <= 0:
        model = start
        verdict = (
            f"Training did NOT improve {name} on the {selector} lists "
            f"({before:.{metric.digits}f} at the start, {after:.{metric.digits}f} after), "
            "so the model holds the start weights."
        )
    else:
        way = "rose" if metric.sign > 0 else "fell"
        verdict = f"{name} on the {selector} lists {way} by {gain:.{metric.digits}f}."
    if model.distilled:
        score = sets[selector].evaluate(linear=Model(model.distilled))["linear"].score
        about["distilled"] = {"score": score, "mlp_score": after, "signature": signature}
    elif gain > 0:
        score = sets[selector].evaluate(exported=as_exported(model))["exported"].score
        about["exported"] = {
            "score": score,
            "model_score": after,
            "gain": gain,
            "lost": metric.sign * (after - score),
        }
    remarks = [*_remarks(trainer, model), *by_domain.remarks, verdict]
    return TrainResult(
        replace(model, about=about),
        scaling.start,
        scores,
        gain > 0,
        trainer.history,
        remarks,
        settings,
    )


def _remarks(trainer: Trainer, model: Model) -> list[str]:
    settings, metric, remarks = trainer.settings, trainer.problem.metric, []
    if settings.method == "perceptron" and isinstance(metric, TextMetric):
        judged = trainer.problem.judged
        reachable = np.logical_or.reduceat(judged.is_reference, judged.lists.offsets[:-1])
        remarks.append(f"References reachable: {reachable.sum():,} of {len(reachable):,}.")
    for phase, choice in trainer.choices.items():
        remarks.append(
            f"Cross-validation ({phase}) chose penalty {choice.penalty:g}; "
            f"held-out {metric.name} {metric.text(choice.score)}."
        )
    if trainer.seed_scores:
        own, text = np.array(trainer.seed_scores), metric.text
        spread = f"{text(own.mean())} ± {own.std(ddof=1):.{metric.digits}f}"
        spread += f", from {text(own.min())} to {text(own.max())}"
        remarks.append(f"The model averages {len(own)} seeds, whose {metric.name} was {spread}.")
    if settings.scorer == "mlp" and not model.network:
        remarks.append("The MLP did not beat the linear scorer, so the model is linear.")
    return remarks
