"""What the user has without training. A model is judged against the best of these plans."""

from dataclasses import dataclass, replace

from rerank.data import Layout, Lists, Weights
from rerank.evaluation.baselines import score_ends
from rerank.evaluation.scores import FIRST_BEST
from rerank.features.agreement import are_runs
from rerank.features.spec import FeatureSpec, spec_of
from rerank.formats.fusion import RANK
from rerank.scorers import Linear
from rerank.training.plans import CrossValidation, Plan
from rerank.training.prepare.voters import regular_systems, rule_labels
from rerank.training.selection import choice, first_supported, most_supported, moved

START = "start"
_TIE_BREAK = 1e-3


@dataclass(frozen=True)
class Baselines:
    start: Plan | None
    first_best: Plan | None
    rule: Plan | None
    system: Plan | None  # In each fold, the one that is best on the other lists
    rule_label: str | None
    chance: Plan  # For lists that have none of those

    @classmethod
    def of(
        cls, validation: CrossValidation, own: Layout, start: Plan | None, is_ordered: bool
    ) -> "Baselines":
        """`own` are the dense features that every model names."""
        # With no weights, rows keep their order.
        in_order = Plan.fixed(FIRST_BEST if is_ordered else "a random order", ranking_by(own, {}))
        first_best = in_order if is_ordered else None
        label = next(iter(rule_labels(validation.judging.head.layout)), None)
        if not label:
            return cls(start, first_best, None, None, None, in_order)
        rule = Plan.fixed(spec_of(label).name, ranking_by(own, {label: 1.0}))
        system = _best_system(validation, own, spec_of(label))
        return cls(start, first_best, rule, system, label, in_order)

    @property
    def plans(self) -> list[Plan]:
        """Those that the user is likeliest to have relied on come first."""
        plans = self.start, self.first_best, self.rule, self.system
        return [plan for plan in plans if plan] or [self.chance]


@dataclass(frozen=True)
class Guard:
    """Keeps a trained plan from doing worse than what the user had."""

    origin: Plan | None = None  # Start weights, or a decoder's order
    rival: Plan | None = None  # The best of the other baselines

    @classmethod
    def of(
        cls, validation: CrossValidation, origins: list[Plan | None], others: list[Plan | None]
    ) -> "Guard":
        rivals = [plan for plan in others if plan]
        rival = choice(validation, rivals, most_supported) if rivals else None
        return cls(preferred(validation, origins), rival)

    def __call__(self, validation: CrossValidation, plan: Plan) -> Plan:
        """Training must earn its move from the origin. A prior already holds it near any plain
        rule, so a rival takes its place only by being clearly better."""
        if not validation.settings.shrink:
            return self.unless_beaten(validation, plan)
        if self.origin:
            plan = moved(validation, self.origin, plan)
            plan = choice(validation, (self.origin, plan), most_supported)
        return choice(validation, (plan, self.rival), first_supported) if self.rival else plan

    def unless_beaten(self, validation: CrossValidation, plan: Plan) -> Plan:
        plans = [own for own in (plan, self.origin, self.rival) if own]
        return choice(validation, plans, first_supported)


def preferred(validation: CrossValidation, plans: list[Plan | None]) -> Plan | None:
    """The first that there is, unless another is clearly better."""
    present = [plan for plan in plans if plan]
    return choice(validation, present, first_supported) if present else None


def best_of_n(validation: CrossValidation, lists: Lists) -> Plan | None:
    """The row with the highest or lowest of one of its own scores, whichever does best."""
    names = {
        Plan.fixed("", ranking_by(lists.layout, {label: sign})): name
        for label, ends in score_ends(lists).items()
        for name, sign in ends.items()
    }
    return _best(validation, names) if names else None


def _best(validation: CrossValidation, names: dict[Plan, str]) -> Plan:
    best = choice(validation, list(names), most_supported)
    [name] = [names[part] for _, part in best.contents(validation.final) if part in names]
    return replace(best, name=name)


def ranking_by(layout: Layout, weights: dict[str, float]) -> Linear:
    zeros = Weights.zeros(layout).dense
    return Linear(Weights(zeros | {label: [weight] for label, weight in weights.items()}))


def _best_system(validation: CrossValidation, own: Layout, rule: FeatureSpec) -> Plan | None:
    lists, plans = validation.judging.head, {}
    for name in regular_systems(validation.judging):
        weights = _system_weights(lists, rule, name)
        if weights.keys() <= lists.layout.keys():
            plans[Plan.fixed("", ranking_by(own, weights))] = name
    return _best(validation, plans) if len(plans) > 1 else None


def _system_weights(lists: Lists, rule: FeatureSpec, name: str) -> dict[str, float]:
    """No row agrees more with a system than its own; of several, the most typical wins."""
    if are_runs(lists):
        return {name + RANK: 1.0}
    agreement = rule.with_options(system=name).label
    return {agreement: 1.0, FeatureSpec("system", name).label: _TIE_BREAK}
