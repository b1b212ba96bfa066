"""Judging a trained model against the best that the user already had."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rerank import __version__
from rerank.data import Dataset, Lists, Weights
from rerank.evaluation.scores import FIRST_BEST, ORACLE, Evaluation
from rerank.features.agreement import has_systems
from rerank.metrics import is_reference
from rerank.scorers import Linear, Model
from rerank.settings import REMEMBERED
from rerank.training.result import TrainResult
from rerank.training.state import State
from rerank.training.trainer import Trainer

CLEAR_GAIN = 2  # Standard errors


def statistics_of(dataset: Dataset, *models: Model | None) -> np.ndarray:
    """[models, lists, statistics], as `apply` would rank. No model keeps the lists' order."""

    def list_statistics(lists: Lists) -> np.ndarray:
        scores = (model.row_scores(lists) if model else np.zeros(lists.rows) for model in models)
        return np.stack(list(map(lists.list_statistics, scores)), axis=1)

    return dataset.joined(list_statistics).swapaxes(0, 1)


@dataclass(frozen=True)
class Verdict:
    trainer: Trainer
    sets: dict[str, Dataset]  # As they were read: "training", and any "validation"
    oracles: dict[str, np.ndarray]
    ordered: bool  # Whether the rows came in a decoder's order
    of_order: np.ndarray | None  # Scaled weights that give it
    prefers_start: bool  # Over those

    @property
    def selector(self) -> Dataset:
        return list(self.sets.values())[-1]

    def reaches_order(self) -> bool:
        if self.of_order is None:
            return False
        states = State(self.of_order), State(0 * self.of_order)
        weighted, first = (state.list_statistics(self.trainer.dataset) for state in states)
        return (weighted != first).any(axis=1).mean() <= 0.01

    def on(self, model: Model, given: Model | None) -> TrainResult:
        trainer, metric = self.trainer, self.selector.metric
        settings, untrained = trainer.settings, _alike(model, trainer.scaling.start)
        if settings.extend and given:  # The new domains have the global weights.
            by_name = untrained.domains.by_name | given.domains.by_name
            untrained = replace(given, scorer=replace(given.domains, by_name=by_name))
        systems = ({FIRST_BEST: None} if self.ordered else {}) | {
            "start": untrained,
            "trained": model,
        }
        scores = {}
        for name, dataset in self.sets.items():
            list_statistics = dict(
                zip(systems, statistics_of(dataset, *systems.values()), strict=True)
            )
            scores[name] = shown = Evaluation.of(
                dataset.head, list_statistics | {ORACLE: self.oracles[name]}
            )
        worth = {system: metric.sign * shown[system].score for system in systems}
        rival = max(("start", *systems.keys() & {FIRST_BEST}), key=worth.__getitem__)
        gain, where = worth["trained"] - worth[rival], f"{metric.name} on the {name} lists"
        is_rule = settings.voices and not given and has_systems(self.selector.head)
        against = "the untrained rule" if is_rule else "the start weights"
        against = against if rival == "start" else "the decoder's first-best"
        if improved := gain > 0 and not self._fails_held_out(model, worth[rival]):
            way = "rose" if metric.sign > 0 else "fell"
            verdict = f"{where} {way} by {gain:.{metric.digits}f}, against {against}."
        else:
            cause = (
                f"{metric.text(worth[rival])} for {against}, {metric.text(worth['trained'])} after"
            )
            cause += ", and no gain on held-out lists" * (gain > 0)
            model, holds = self._fallback(
                untrained, model, rival, worth["trained"] > worth["start"]
            )
            verdict = f"Training did NOT improve {where} ({cause}), so the model holds {holds}."
        about: dict[str, Any] = {
            "rerank": __version__,
            "method": settings.method,
            "metric": shown.signature,
        }
        about |= self._as_exported(model, worth, shown.signature) if improved else {}
        if settings.columns:
            about["columns"] = [column.removeprefix(REMEMBERED) for column in settings.columns]
        model = replace(model, about=about, remove=settings.remove)
        remarks = [*self._reachable(), *trainer.remarks, verdict]
        return TrainResult(
            model, trainer.scaling.start, scores, improved, trainer.history, remarks, settings
        )

    def _fails_held_out(self, model: Model, rival: float) -> bool:
        trainer = self.trainer
        if not (isinstance(model.scorer, Linear) and trainer.settings.shrink) or trainer.validation:
            return False
        if trainer.baseline is None and self.ordered and trainer.choice:
            return trainer.choice.score < rival
        return not trainer.share

    def _fallback(
        self, untrained: Model, model: Model, rival: str, beats_start: bool
    ) -> tuple[Model, str]:
        scaling = self.trainer.scaling
        has_start = scaling.scaled(scaling.start_vector).any()
        is_as_good = rival == "start" or (self.prefers_start and self.of_order is not None)
        if not self.ordered or (has_start and is_as_good):
            return untrained, "the start weights"
        better = model if beats_start or not has_start else untrained
        if not self.trainer.settings.shrink:
            return better, "the better of the start weights and the trained ones"
        if self.of_order is not None:
            return _alike(
                model, *scaling.weights(self.of_order)
            ), "weights that give the decoder's order"
        zeros = Weights.from_vector(np.zeros(scaling.width), scaling.layout)
        plain = (
            _alike(better, better.linear_weights()) if hasattr(better.scorer, "module") else better
        )
        return replace(_alike(model, zeros), plain=plain), "no weights, and keeps that order"

    def _as_exported(self, model: Model, worth: dict[str, float], signature: str) -> dict[str, Any]:
        """The score of a network's stand-in, or of weights as a decoder holds them."""
        metric, scorer = self.selector.metric, model.scorer
        if distilled := getattr(scorer, "distilled", None):
            stand_in = Model.of(distilled)
        else:
            sets = {"": model.weights, **model.domains.by_name}
            weights, *others = (w.normalised().in_single_precision() for w in sets.values())
            by_name = dict(zip(model.domains.by_name, others, strict=True))
            stand_in = replace(
                model, scorer=replace(model.domains, weights=weights, by_name=by_name)
            )
        score = float(metric.score(statistics_of(self.selector, stand_in)[0].sum(axis=0)))
        shown, trained = metric.shown(score), metric.shown(worth["trained"])
        if distilled:
            return {"distilled": {"score": shown, "mlp_score": trained, "signature": signature}}
        gain, lost = worth["trained"] - worth["start"], worth["trained"] - score
        return {"exported": {"score": shown, "model_score": trained, "gain": gain, "lost": lost}}

    def _reachable(self) -> list[str]:
        dataset = self.sets["training"]
        if self.trainer.settings.method != "perceptron" or not hasattr(dataset.metric, "prepared"):
            return []
        hits = dataset.joined(
            lambda lists: np.logical_or.reduceat(is_reference(lists), lists.offsets[:-1])
        )
        return [f"References reachable: {hits.sum():,} of {len(hits):,}."]


def _alike(model: Model, weights: Weights, sharpness: float = 1.0) -> Model:
    """Plain weights, as a model that accepts the same labels."""
    if not (by_name := dict.fromkeys(model.domains.by_name, weights)):
        return Model(Linear(weights, sharpness))
    return Model(replace(model.domains, weights=weights, sharpness=sharpness, by_name=by_name))
