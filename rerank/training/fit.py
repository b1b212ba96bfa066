"""Training's entry point: from judged lists to a model, and a verdict on it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rerank.data import Dataset, Lists, Shard, Weights, argmax, concatenate
from rerank.data.sentinels import with_clipped_outliers
from rerank.errors import RerankError
from rerank.evaluation.scores import Evaluation
from rerank.features.simple import TOTAL, with_total
from rerank.metrics import oracle_scores
from rerank.metrics.mismatch import require_matching_references
from rerank.runtime.devices import isolated
from rerank.scorers import Model
from rerank.settings import Settings
from rerank.training.checks import require_trainable, with_start
from rerank.training.folds import folds, hold_out
from rerank.training.method import has_module, method_of
from rerank.training.networks import fit_scorer
from rerank.training.order import has_order, shuffled, totals_give_order, weights_of_order
from rerank.training.result import TrainResult
from rerank.training.scaling import Scaling
from rerank.training.state import State
from rerank.training.trainer import Trainer
from rerank.training.verdict import CLEAR_GAIN, Verdict, statistics_of
from rerank.training.voices import from_rule, near_rule, steadied

_SAMPLES = 1000


def fit(
    dataset: Dataset,
    validation: Lists | None,
    given: Model | None,
    settings: Settings,
    fit_model: Callable[[Trainer], Model] = fit_scorer,
) -> TrainResult:
    """`given` holds the start weights. With domains, `fit_model` is theirs."""
    dataset, start = with_start(dataset, given.linear_weights() if given else None)
    start, sets = from_rule(start), {"training": dataset}
    if validation:
        sets["validation"] = Dataset.of(
            validation.in_layout(dataset.head.layout, "the training lists")
        )
    elif settings.held_out:
        sets["training"], sets["validation"] = hold_out(dataset, settings.held_out, settings.seed)
    oracles = {name: _oracle(lists, settings.check_references) for name, lists in sets.items()}
    if not (ordered := has_order(dataset)):  # Ties would favour whatever the file has first.
        sets = {name: lists.map(shuffled, keep=False) for name, lists in sets.items()}

    verdict = _verdict(sets, oracles, start, ordered, settings)
    with isolated():
        result = verdict.on(fit_model(verdict.trainer), given)
        may_need_total = settings.shrink and not has_module(settings) and totals_give_order(dataset)
        if not may_need_total or verdict.reaches_order():
            return result
        # The total holds something that the features do not, so it becomes one of them.
        sets = {name: lists.map(with_total, keep=False) for name, lists in sets.items()}
        start = Weights(start.dense | {TOTAL: [0.0]}, start.sparse)
        verdict = _verdict(sets, oracles, start, ordered, settings)
        wider = verdict.on(fit_model(verdict.trainer), given)
    list_statistics = statistics_of(verdict.selector, wider.model, result.model)
    if result.improved and dataset.metric.compare_statistics(*list_statistics)[1] < CLEAR_GAIN:
        return result
    return replace(wider, model=replace(wider.model, plain=result.model.plain or result.model))


def cross_validated(
    dataset: Dataset, start: Weights, fit_fold: Callable[..., TrainResult], settings: Settings
) -> Evaluation:
    """Rank each list by a model that never saw it."""
    count, list_statistics = settings.cross_validate or 0, []
    if len(dataset) < 2 * count:
        raise RerankError(f"cross_validate: {len(dataset)} lists are too few for {count} folds")
    for kept, held, _ in folds(dataset, settings, "estimating", count):
        model, lists = fit_fold(kept).model, held.whole.load()
        routed = replace(lists, inputs=lists.inputs.known_to(model.domains.names))
        scores = Model.of(start).row_scores(lists.without_labels()), model.row_scores(routed)
        list_statistics.append(np.stack(list(map(lists.list_statistics, scores))))
    systems = dict(zip(("start", "trained"), np.concatenate(list_statistics, axis=1), strict=True))
    return Evaluation.of(dataset.head, systems, samples=_SAMPLES, seed=settings.seed)


def _oracle(dataset: Dataset, checks_references: bool) -> np.ndarray:
    """The best ranking, whose top rows also show if the references are wrong."""

    def best(shard: Shard) -> tuple[Lists, np.ndarray]:
        scores = oracle_scores(lists := shard.load())
        top = lists.text.take(argmax(scores, lists.offsets))
        return Lists.from_rows(lists.ids.copy(), top), lists.list_statistics(scores)

    tops, list_statistics = zip(*dataset.over_shards(best), strict=True)
    if checks_references:
        head = dataset.head
        require_matching_references(
            replace(concatenate(tops), inputs=head.inputs, metric=head.metric)
        )
    return np.concatenate(list_statistics)


def _verdict(
    sets: dict[str, Dataset],
    oracles: dict[str, np.ndarray],
    start: Weights,
    ordered: bool,
    settings: Settings,
) -> Verdict:
    """A trainer, and what its result is to be judged against."""
    tame = {name: with_clipped_outliers(lists) for name, lists in sets.items()}
    scaling = near_rule(Scaling.of(tame["training"], start), sets["training"], settings)
    scaled = {name: scaling.applied(lists) for name, lists in tame.items()}
    trainer = Trainer(
        *method_of(settings), scaled["training"], scaled.get("validation"), scaling, settings
    )
    require_trainable(trainer := steadied(trainer), oracles["training"])
    first = scaling.scaled(scaling.start_vector)
    of_order = weights_of_order(tame["training"], scaling) if ordered and settings.shrink else None
    prefers_start = bool(first.any())
    if prefers_start and of_order is not None:  # Unless the decoder's weights are clearly better
        list_statistics = (
            State(weights).list_statistics(trainer.dataset) for weights in (of_order, first)
        )
        prefers_start = trainer.dataset.metric.compare_statistics(*list_statistics)[1] < CLEAR_GAIN
    if settings.shrink:
        trainer.baseline = first if prefers_start else of_order
    return Verdict(trainer, sets, oracles, ordered, of_order, prefers_start)
