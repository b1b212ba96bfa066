"""The search: an average of the plans that held-out lists support, guarded by the baselines."""

from dataclasses import replace

from msgspec import structs

from rerank.data import Layout, Weights
from rerank.features.spec import added_labels
from rerank.scorers import Scorer
from rerank.training.baselines import Baselines, Guard, best_of_n, preferred, ranking_by
from rerank.training.fitters.linear import LinearFit
from rerank.training.folds import USUAL_FOLDS, Fold
from rerank.training.plain import linear_fit, order_plan
from rerank.training.plans import CrossValidation, Plan
from rerank.training.prepare.candidates import RANK, Candidates
from rerank.training.prepare.checks import require_trainable
from rerank.training.prior import Prior
from rerank.training.problem import Outcome, Problem
from rerank.training.search_space import SearchSpace
from rerank.training.trainer import Log, Trainer

_MANY_LISTS, _FOLDS_FOR_FEW = 1000, 5  # With few lists, each fold must leave more to learn from.


def search(given: Problem) -> Outcome:
    settings, lists = given.settings, given.training.head
    features = Candidates.of(given.training, given.is_ordered, settings.voices)
    if given.are_places:  # Their columns were made to need no transform.
        features = replace(features, logarithms=[], quantiles=[])
    problem = given.with_features(features.dense)
    usual = _FOLDS_FOR_FEW if len(given.training) < _MANY_LISTS else USUAL_FOLDS
    validation = problem.cross_validation(settings.folds or usual)

    baselines = Baselines.of(validation, lists.layout, given.start_plan(), given.is_ordered)
    best_column = best_of_n(validation, lists)
    by_order = baselines.first_best
    if RANK.label in problem.start.dense:  # The same order, in a form that blends with others
        by_order = Plan.fixed("", ranking_by(lists.layout, {RANK.label: -1.0}))
    others = [baselines.rule, baselines.system, best_column]
    guard = Guard.of(validation, [baselines.start, by_order], others)
    origin = preferred(validation, [guard.origin, baselines.rule])
    start = origin.fit(given.final).weights if origin else Weights({})

    space = SearchSpace(problem, features, validation, start)
    require_trainable(space.scaled.trainer, given.fitter.needs_features)
    plain = _plain(given, validation, baselines, space.methods[0])
    if given.fitter.gives_weights:
        plan = guard(validation, space.average(plain))
    else:
        linear = space.base if given.fitter.is_costly else space.best
        plan = given.fitter.plan(replace(linear, guard=guard))
    is_exportable = not added_labels([*lists.layout, *lists.sparse.names])
    known = map(validation.score, baselines.plans)  # Rows may be sorted by their best score.
    is_new = best_column and validation.score(best_column) not in known
    return Outcome(
        space.with_every_feature(),
        validation,
        baselines,
        _naming(lists.layout, plan),
        plain.plan if plain and is_exportable else None,
        (best_column,) if best_column and is_new else (),
    )


def _plain(
    problem: Problem, validation: CrossValidation, baselines: Baselines, method: str
) -> LinearFit | None:
    """Linear weights for the lists' own features, if any of those vary."""
    settings = structs.replace(problem.settings, method=method)
    trainer = Trainer.of(problem.sets, Prior(problem.start), settings, Log())
    if not trainer.scaling.deviation.any():
        return None
    if not (trainer.scaling.names or trainer.has_plenty):
        trainer = trainer.at_prior_penalty()
    guard = Guard.of(validation, [baselines.start, order_plan(problem, trainer)], [])
    return replace(linear_fit(trainer, validation, guard), name="the lists' own features")


def _naming(layout: Layout, plan: Plan) -> Plan:
    """A model names all the lists' own features, if only with a weight of 0."""

    def make(fold: Fold) -> Scorer:
        scorer = plan.fit(fold)
        if layout.keys() <= scorer.weights.dense.keys():
            return scorer
        dense = Weights.zeros(layout).dense | scorer.weights.dense
        return replace(scorer, weights=Weights(dense, scorer.weights.sparse))

    return replace(plan, make=make)
