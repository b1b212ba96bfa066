"""Training without a search: the user's method, scorer and features."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rerank.features.agreement import has_systems
from rerank.features.spec import FeatureSpec
from rerank.training.baselines import Baselines, Guard, ranking_by
from rerank.training.fitters.linear import LinearFit, open_penalties
from rerank.training.folds import USUAL_FOLDS
from rerank.training.methods.method import method_of
from rerank.training.optimisers.state import State
from rerank.training.plans import CrossValidation, Plan
from rerank.training.prepare.checks import require_trainable
from rerank.training.prepare.order import totals_give_order, weights_of_order
from rerank.training.prepare.voters import PUNCTUATION, plain_features, rule_labels, scale_of
from rerank.training.prior import Prior
from rerank.training.problem import Outcome, Problem
from rerank.training.selection import choice, first_supported
from rerank.training.trainer import Log, Trainer
from rerank.training.verdict import BEYOND_CHANCE, Comparison

_ABUNDANT = 500  # Lists for each weight, with which what fitting gets wrong costs nothing
_TOTAL = FeatureSpec("total")


def plain_training(problem: Problem) -> Outcome:
    settings = problem.settings
    if settings.voices:
        trains_sparse = method_of(settings)[0].trains_sparse
        problem = problem.with_features(plain_features(problem.training, trains_sparse))
    trainer = trainer_for(problem)
    require_trainable(trainer, problem.fitter.needs_features)
    order = order_plan(problem, trainer) if settings.shrink else None
    if _may_skip_folds(problem, trainer):
        outcome = _outcome(problem, trainer, order, lambda own: own.on_training_lists())
        if _is_safe(outcome, trainer):
            return outcome
    return _outcome(
        problem, trainer, order, lambda own: own.cross_validation(settings.folds or USUAL_FOLDS)
    )


def trainer_for(problem: Problem) -> Trainer:
    """It starts from the user's weights, or else from any plain rule."""
    lists, start = problem.training.head, problem.start
    rules = rule_labels(lists.layout)
    if rules and not problem.start_plan():
        start = ranking_by(lists.layout, {rules[0]: 1.0}).weights
    prior = Prior(start, scale_of, whitens=False) if rules and has_systems(lists) else Prior(start)
    trainer = Trainer.of(problem.sets, prior, problem.settings, problem.log)
    has_words = any(not name.startswith(PUNCTUATION.label) for name in trainer.scaling.names)
    return trainer.at_prior_penalty() if prior.scale_of and not has_words else trainer


def order_plan(problem: Problem, trainer: Trainer) -> Plan | None:
    """Weights that give the decoder's order, if there are any."""
    if not problem.is_ordered:
        return None
    weights = weights_of_order(trainer.unscaled, trainer.scaling)
    return None if weights is None else Plan.fixed("", trainer.linear(weights))


def _may_skip_folds(problem: Problem, trainer: Trainer) -> bool:
    """Whether they would have no setting to choose. Tuning a decoder must be quick, so its lists
    may skip them even with many weights."""
    if len(problem.sets) > 1 or problem.fitter.needs_folds:
        return False
    is_tuning = "total" in problem.training.head.extras or not problem.settings.shrink
    return trainer.has_plenty or (is_tuning and not open_penalties(trainer))


def _is_safe(outcome: Outcome, trainer: Trainer) -> bool:
    """Whether held-out lists would hardly cut back the move from the baseline."""
    if not trainer.settings.shrink or trainer.lists_per_weight >= _ABUNDANT:
        return True
    comparison = Comparison.of(outcome)
    # Fitting d dense weights to noise gains about √d standard errors.
    return comparison.gain > (BEYOND_CHANCE + trainer.scaling.width**0.5) * comparison.error


def _outcome(
    problem: Problem,
    trainer: Trainer,
    order: Plan | None,
    validate: Callable[[Problem], CrossValidation],
) -> Outcome:
    own, settings = problem.training.head.layout, problem.settings
    wider = problem.with_features([_TOTAL]) if _needs_total(problem, trainer, order) else None
    validation = validate(wider or problem)
    baselines = Baselines.of(validation, own, problem.start_plan(), problem.is_ordered)
    guard = Guard.of(validation, [baselines.start], [])
    if settings.shrink:
        origins = [baselines.start, order or baselines.first_best]
        guard = Guard.of(validation, origins, [baselines.rule, baselines.system])
    linear = linear_fit(trainer, validation, guard)
    plan = exportable = problem.fitter.plan(linear)
    if plan.uses(baselines.first_best, problem.final) and not plan.uses(
        linear.trained, problem.final
    ):
        exportable = linear_fit(trainer, validation, Guard(baselines.start)).plan
    if wider:
        plan = _or_with_total(plan, wider, validation)
    plain = None if plan is exportable else exportable
    weights = int(np.count_nonzero(trainer.scaling.deviation))
    return Outcome(wider or problem, validation, baselines, plan, plain, free_weights=weights)


def linear_fit(trainer: Trainer, validation: CrossValidation, guard: Guard) -> LinearFit:
    is_open = validation.is_held_out and not trainer.has_plenty
    return LinearFit(trainer, validation, guard, open_penalties(trainer) if is_open else ())


def _needs_total(problem: Problem, trainer: Trainer, order: Plan | None) -> bool:
    """Whether the decoder's total holds something that the features do not."""
    is_open = problem.settings.shrink and not problem.fitter.is_costly
    if not (is_open and totals_give_order(problem.training)):
        return False
    if not order:
        return True
    weights = trainer.scaled(order.fit(problem.final))
    weighted, first = (State(w).list_statistics(trainer.dataset) for w in (weights, 0 * weights))
    return bool((weighted != first).any(axis=1).mean() > 0.01)


def _or_with_total(plan: Plan, wider: Problem, validation: CrossValidation) -> Plan:
    trainer = trainer_for(replace(wider, log=Log()))
    by_total = Plan.fixed("", ranking_by(wider.training.head.layout, {_TOTAL.label: 1.0}))
    other = wider.fitter.plan(linear_fit(trainer, validation, Guard(by_total)))
    either = choice(validation, (plan, other), first_supported)
    if not either.uses(other, wider.final):
        return plan
    other.fit(wider.final)
    wider.log.history[:], wider.log.remarks[:] = trainer.log.history, trainer.log.remarks
    return either
