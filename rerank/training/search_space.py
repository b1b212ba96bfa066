"""The plans that a search tries. Whatever the user has named is the same in all of them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

from msgspec import structs

from rerank.data import Dataset, Weights
from rerank.features.spec import NGRAM_PREFIX, PREFIX
from rerank.metrics.ranking import Ranked
from rerank.scorers.trees import Trees
from rerank.settings.training import AUTO
from rerank.training.fitters import least_squares, mlp
from rerank.training.fitters.domains.fit import cluster_plans
from rerank.training.fitters.linear import LinearFit
from rerank.training.fitters.own import fitting_plan
from rerank.training.methods.method import FOR_PICKS, FOR_RANKINGS
from rerank.training.plans import CrossValidation, Plan
from rerank.training.prepare import voters
from rerank.training.prepare.candidates import RANK, Candidates, without_rare
from rerank.training.prior import Prior
from rerank.training.problem import Problem
from rerank.training.selection import (
    choice,
    even_blend,
    first_supported,
    first_with_any_support,
    in_proportion,
)
from rerank.training.trainer import Trainer

_NGRAM_SCALE = 0.8  # Under the method's `prior_penalty`
_LOOSE_PENALTY = 0.2  # Times the dense plan's
_CLUSTER_COUNTS = 2, 4


@dataclass
class SearchSpace:
    problem: Problem  # With the features that every plan has
    features: Candidates
    validation: CrossValidation
    start: Weights

    def average(self, plain: LinearFit | None) -> Plan:
        """The dense linear plans are so alike that together they count as one."""
        validation = self.validation
        if not validation.is_held_out:  # The training lists would favour the freest plan.
            return self.scaled.trained
        fits = [self.scaled, self.whitened, *self._transformed(), plain]
        fits += [
            other for fit in (self.whitened, plain) if fit for other in self._other_losses(fit)
        ]
        linear = choice(validation, [fit.trained for fit in fits if fit], in_proportion)
        plans = [linear, *(fit.trained for fit in (*self._with_punctuation(), *self.with_ngrams))]
        if self.problem.settings.scorer != AUTO:
            return choice(validation, plans, in_proportion)
        networks = self._networks()
        mean = choice(validation, [*plans, *networks, *self._others(linear)], in_proportion)
        # A network errs so unlike the rest that it may help even where it has no support alone.
        blends = [even_blend(validation, [mean, network]) for network in networks]
        return choice(validation, [mean, *blends], first_supported)

    def with_every_feature(self) -> Problem:
        return self._with_transforms.with_sparse(self._with_ngrams or self.problem)

    @property
    def methods(self) -> list[str]:
        """The first serves every plan."""
        settings = self.problem.settings
        if settings.method != AUTO or settings.loss or settings.method_options:
            return [settings.method]
        is_ranking = isinstance(self.validation.metric, Ranked)
        return [FOR_RANKINGS] if is_ranking else [FOR_PICKS, FOR_RANKINGS]

    @cached_property
    def scaled(self) -> LinearFit:
        return self._fit(self.problem, "linear")

    @cached_property
    def whitened(self) -> LinearFit:
        return self._fit(self.problem, "linear, whitened", whitens=True)

    @cached_property
    def base(self) -> LinearFit:
        """What n-grams are added to."""
        return self._first_supported([self.scaled, self.whitened])

    @cached_property
    def best(self) -> LinearFit:
        """What clusters build on."""
        return self._first_supported([self.base, *self.with_ngrams])

    @cached_property
    def with_ngrams(self) -> list[LinearFit]:
        if not self._with_ngrams:
            return []
        dense, whitens = self.base.trainer, self.base is self.whitened
        usual = dense.method.prior_penalty
        if usual is None or dense.is_named("penalty"):
            return [self._fit(self._with_ngrams, "n-grams", whitens)]
        # The dense weights keep their penalty, and the n-grams' scale makes up for it.
        penalty = dense.options.penalty
        fit = self._fit(self._with_ngrams, "", whitens, _NGRAM_SCALE * (penalty / usual) ** 0.5)
        # The looser plan also takes every stage of annealing, which sharpens its fit.
        tight = fit.trainer.for_many_weights().with_penalty(penalty)
        loose = fit.trainer.with_penalty(_LOOSE_PENALTY * penalty)
        return [
            replace(fit, trainer=tight, name="n-grams"),
            replace(fit, trainer=loose, name="n-grams, held loosely"),
        ]

    @cached_property
    def _with_ngrams(self) -> Problem | None:
        can_learn = self.scaled.trainer.method.trains_sparse and self.validation.is_held_out
        if not (self.features.ngrams and can_learn):
            return None
        known = len(self.problem.training.head.sparse.names)
        training, *others = self.problem.with_features(self.features.ngrams).sets
        lists = without_rare(training.whole.load(), known)
        if len(lists.sparse.names) == known:
            return None
        return replace(self.problem, sets=[Dataset.of(lists), *others])

    @cached_property
    def _with_transforms(self) -> Problem:
        return self.problem.with_features([*self.features.logarithms, *self.features.quantiles])

    def _with_punctuation(self) -> list[LinearFit]:
        """Marks are few, so even few lists teach the references' typography."""
        if not self._with_ngrams:
            return []
        problem = self.problem.with_features([voters.PUNCTUATION])
        if problem.training.head.sparse.names == self.problem.training.head.sparse.names:
            return []
        return [
            self._fit(problem, "punctuation", self.base is self.whitened, voters.PUNCTUATION_SCALE)
        ]

    def _other_losses(self, fit: LinearFit) -> list[LinearFit]:
        return [
            replace(
                fit,
                trainer=fit.trainer.with_method(name),
                penalties=(),
                name=f"{fit.name}, by {name}",
            )
            for name in self.methods[1:]
        ]

    def _transformed(self) -> list[LinearFit]:
        problem, fits = self._with_transforms, []
        logarithms = [spec.label for spec in self.features.logarithms]
        quantiles = [spec.label for spec in self.features.quantiles]
        own = [label for label in problem.start.dense if not label.startswith(PREFIX)]
        if logarithms:
            fits.append(self._fit(problem.without([*own, *quantiles]), "linear, on logarithms"))
        if quantiles:
            fits.append(self._fit(problem.without(logarithms), "linear, with quantiles"))
        return fits

    def _networks(self) -> list[Plan]:
        whitened, scaling = self.whitened, self.whitened.trainer.scaling
        if not (whitened.trainer.method.anneals and scaling.deviation[: scaling.width].any()):
            return []
        return [mlp.network_plan(whitened, mlp.usual_shape(whitened), "MLP")]

    def _others(self, linear: Plan) -> list[Plan]:
        plans = []
        if self.problem.training.head.inputs.source is not None:
            plans += self._clusters()
        if self.features.are_many:
            # Trees err so unlike the linear plans that the two often gain from each other.
            trees = fitting_plan(Trees, self.scaled, "boosted trees", in_threads=True)
            plans += [trees, even_blend(self.validation, [linear, trees])]
        if self.problem.are_places:
            plans.append(least_squares.plan(self.scaled))
        return plans

    def _clusters(self) -> list[Plan]:
        """They make a model need the source, so they must gain clearly."""
        alone = self.best.trained
        plans = cluster_plans(self.best, _CLUSTER_COUNTS, self.best.name)
        picked = choice(self.validation, [alone, *plans], first_with_any_support)
        return [] if picked.uses(alone, self.validation.final) else plans

    def _fit(
        self, problem: Problem, name: str, whitens: bool = False, ngram_scale: float = _NGRAM_SCALE
    ) -> LinearFit:
        settings = structs.replace(problem.settings, method=self.methods[0])
        zeros = Weights.zeros(problem.start.layout).dense
        dense = {label: self.start.dense.get(label, zeros[label]) for label in zeros}
        prior = Prior(Weights(dense, self.start.sparse), partial(_scale_of, ngram_scale), whitens)
        trainer = Trainer.of(problem.sets, prior, settings, problem.log)
        if not (whitens and trainer.has_plenty):
            trainer = trainer.at_prior_penalty()
        return LinearFit(trainer, self.validation, name=name)

    def _first_supported(self, fits: list[LinearFit]) -> LinearFit:
        picked = choice(self.validation, [fit.trained for fit in fits], first_supported)
        return next(fit for fit in fits if picked.uses(fit.trained, self.validation.final))


def _scale_of(ngram_scale: float, name: str) -> float:
    if name.startswith(NGRAM_PREFIX):
        return ngram_scale
    return voters.RULE_SCALE if name == RANK.label else voters.scale_of(name)
