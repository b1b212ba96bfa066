"""From judged lists to a model, and a verdict on it."""

from dataclasses import replace
from functools import partial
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
from rerank.devices import isolated
from rerank.domains.training import DomainTrainer, Resources
from rerank.evaluation.scores import FIRST_BEST, Evaluation
from rerank.evaluation.survey import Survey
from rerank.features.cheap import TOTAL, with_total
from rerank.metrics import TextMetric
from rerank.metrics.judged import Judged
from rerank.parts import Parts
from rerank.scorers.model import Model
from rerank.settings import Settings
from rerank.training.distil import distilled
from rerank.training.fit import Trainer
from rerank.training.methods import method_named
from rerank.training.order import has_order, shuffled, totals_give_order, weights_of_order
from rerank.training.problem import Corpus, Problem, Step
from rerank.training.scaling import Scaling
from rerank.training.sentinels import tamed
from rerank.training.sharded import corpus_of
from rerank.version import __version__
from rerank.weights import Weights

_CLEAR_GAIN = 2  # Standard errors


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
    ordered = has_order(sets["training"].parts)
    if not ordered:  # Ties would otherwise favour whatever the file has first.
        sets = {
            name: replace(s, parts=s.parts.map(shuffled, keep=False)) for name, s in sets.items()
        }
    fit = partial(_fit, given=given, settings=settings, resources=resources or Resources())
    result, reaches_order = fit(sets, start, ordered)
    if reaches_order or not (settings.shrink and totals_give_order(sets["training"].parts)):
        return result

    def totalled(part: Judged) -> Judged:
        return replace(part, lists=with_total(part.lists))

    # The total holds something that the features do not, so it becomes one of them.
    sets = {name: replace(s, parts=s.parts.map(totalled, keep=False)) for name, s in sets.items()}
    wider, _ = fit(sets, Weights(start.dense | {TOTAL: [0.0]}, start.sparse), ordered)
    judge = list(sets.values())[-1]
    evidence = judge.best.metric.compare_outcomes(*judge.outcomes(wider.model, result.model))[1]
    if result.improved and evidence < _CLEAR_GAIN:
        return result
    return replace(wider, model=replace(wider.model, plain=result.model.plain or result.model))


def _fit(
    sets: dict[str, Survey],
    start: Weights,
    ordered: bool,
    *,
    given: Model | None,
    settings: Settings,
    resources: Resources,
) -> tuple[TrainResult, bool]:
    """Also returns whether some weights give the order that the rows came in."""
    parts = {name: tamed(own.parts) for name, own in sets.items()}
    scaling = Scaling.of(parts["training"].map(attrgetter("lists"), keep=False), start)
    problems = {name: corpus_of(own, scaling) for name, own in parts.items()}
    problem, method = problems["training"], method_named(settings.method)
    require_signal(problem, scaling, sets["training"].oracle)
    require_support(method, scaling, settings)
    # A model with other features or with older domains cannot fall back on the decoder's weights.
    may_fall_back = settings.shrink and not (settings.extend or resources.tables)
    first = scaling.scaled(scaling.start_vector)
    of_order = weights_of_order(problem, scaling) if ordered and may_fall_back else None
    # The user's own weights stand, unless the decoder's are clearly better.
    prefers_start = first.any() and (
        of_order is None or not _is_clearly_better(problem, of_order, first)
    )
    baseline = first if prefers_start else of_order
    trainer: Trainer = Trainer(
        method,
        problem,
        problems.get("validation"),
        scaling,
        settings,
        baseline if may_fall_back else None,
    )
    by_domain = DomainTrainer(trainer, resources)
    with isolated():
        untrained, model = _models(trainer, by_domain, sets["training"], given)

    # The verdict comes from the finished model on the original features, as `apply` would run it.
    systems = ({FIRST_BEST: None} if ordered else {}) | {"start": untrained, "trained": model}
    scores = {name: own.evaluate(systems) for name, own in sets.items()}
    selector, metric = list(sets)[-1], problem.metric
    judge, shown = sets[selector], scores[selector]
    worth = {system: metric.sign * shown[system].score for system in systems}
    rival = max(("start", *systems.keys() & {FIRST_BEST}), key=worth.__getitem__)
    gain = worth["trained"] - worth[rival]
    choice = trainer.choices.get("linear")
    is_linear = not (model.network or model.domains.weights or trainer.validation)
    doubted = (
        is_linear
        and may_fall_back
        and (
            not trainer.share
            or bool(baseline is None and ordered and choice and choice.score < worth[rival])
        )
    )
    improved = gain > 0 and not doubted
    verdict = _verdict(shown, selector, rival, gain, improved)
    if not improved:
        usable = model if worth["trained"] > worth["start"] or not first.any() else untrained
        if not ordered or (
            first.any() and (rival == "start" or (prefers_start and of_order is not None))
        ):
            model, holds = untrained, "the start weights"
        elif not may_fall_back:
            model, holds = usable, "the better of the start weights and the trained ones"
        elif of_order is not None:
            model = _alike(model, *scaling.weights(of_order))
            holds = "weights that give the decoder's order"
        else:
            zeros = Weights.from_vector(np.zeros(problem.width), scaling.layout)
            model, holds = (
                replace(_alike(model, zeros), plain=usable),
                "no weights, and keeps that order",
            )
        verdict += f", so the model holds {holds}"

    about: dict[str, Any] = {
        "rerank": __version__,
        "method": settings.method,
        "metric": shown.signature,
    }
    after = shown["trained"].score
    if model.distilled:
        score = judge.evaluate({"linear": Model(model.distilled)})["linear"].score
        about["distilled"] = {"score": score, "mlp_score": after, "signature": shown.signature}
    elif improved:
        score = judge.evaluate({"exported": as_exported(model)})["exported"].score
        lost = metric.sign * (after - score)
        about["exported"] = {
            "score": score,
            "model_score": after,
            "gain": worth["trained"] - worth["start"],
            "lost": lost,
        }
    remarks = [*_remarks(trainer, model), *by_domain.remarks, verdict + "."]
    model = replace(model, about=about, remove=settings.remove)
    result = TrainResult(model, scaling.start, scores, improved, trainer.history, remarks, settings)
    return result, not may_fall_back or (of_order is not None and _gives_order(problem, of_order))


def _is_clearly_better(problem: Corpus, ours: np.ndarray, theirs: np.ndarray) -> bool:
    outcomes = (problem.outcomes_under(Step(weights)) for weights in (ours, theirs))
    return problem.metric.compare_outcomes(*outcomes)[1] > _CLEAR_GAIN


def _gives_order(problem: Corpus, weights: np.ndarray) -> bool:
    def differs(part: Problem) -> np.ndarray:
        scores = part.scores(Step(weights))
        return (part.outcomes(scores) != part.outcomes(0 * scores)).any(axis=1)

    return problem.parts.joined(differs).mean() <= 0.01


def _models(
    trainer: Trainer, by_domain: DomainTrainer, training: Survey, given: Model | None
) -> tuple[Model, Model]:
    """Before training, and after."""
    scaling, settings = trainer.scaling, trainer.settings
    if settings.extend and given:
        return by_domain.extend(given)
    if settings.clusters or training.best.lists.inputs.labels or by_domain.resources.tables:
        model = by_domain.fit()
    else:
        step = trainer.fit(scaling.scaled(scaling.start_vector))
        model = Model(*scaling.weights(step.weights), step.network)
        if step.network:
            linear = distilled(trainer.problem, step, settings)
            model = replace(model, distilled=scaling.weights(linear)[0])
    return _alike(model, scaling.start), model


def _alike(model: Model, weights: Weights, sharpness: float = 1.0) -> Model:
    """Plain weights, as a model that accepts the same labels."""
    domains = replace(model.domains, weights=dict.fromkeys(model.domains.weights, weights))
    return Model(weights, sharpness, domains=domains)


def _verdict(scores: Evaluation, selector: str, rival: str, gain: float, improved: bool) -> str:
    where, digits = f"{scores.metric} on the {selector} lists", scores.digits
    against = "the start weights" if rival == "start" else "the decoder's first-best"
    if improved:
        way = "rose" if scores.higher_is_better else "fell"
        return f"{where} {way} by {gain:.{digits}f}, against {against}"
    before, after = (f"{scores[system].score:.{digits}f}" for system in (rival, "trained"))
    cause = f"{before} for {against}, {after} after" + ", and no gain on held-out lists" * (
        gain > 0
    )
    return f"Training did NOT improve {where} ({cause})"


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
    if 0 < trainer.share < 1:
        remarks.append(f"Held-out lists supported {trainer.share:.0%} of the move from the start.")
    if trainer.seed_scores:
        own, text = np.array(trainer.seed_scores), metric.text
        spread = f"{text(own.mean())} ± {own.std(ddof=1):.{metric.digits}f}"
        spread += f", from {text(own.min())} to {text(own.max())}"
        remarks.append(f"The model averages {len(own)} seeds, whose {metric.name} was {spread}.")
    if settings.scorer == "mlp" and not model.network:
        remarks.append("The MLP did not beat the linear scorer, so the model is linear.")
    return remarks
