"""Plans, and the one loop that gives their scores on lists that they did not learn from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from rerank.data import Dataset, Lists, Shard, Sparse, Texts, members
from rerank.runtime.progress import progress
from rerank.runtime.threads import thread_count, threaded_map
from rerank.scorers import Domains, Scorer
from rerank.settings import Settings
from rerank.training.folds import Fold


@dataclass(frozen=True, eq=False)
class Plan:
    """A way to get a scorer from a fold's lists."""

    name: str  # Empty if it is only a step towards another
    make: Callable[[Fold], Scorer]
    # A quicker way to its scores on a fold's held-out rows, times their sharpness
    score: Callable[[Fold], np.ndarray] | None = None
    # For a blend of other plans: those, with their shares
    parts: Callable[[Fold], Sequence[tuple[float, "Plan"]]] | None = None
    is_baseline: bool = False
    in_threads: bool = False  # Whether several folds may work on it at once
    # What stands for the final fit's scores on the training rows, if those would be costly
    training_scores: np.ndarray | None = None

    @classmethod
    def fixed(cls, name: str, scorer: Scorer) -> "Plan":
        """A baseline that needs no fitting."""
        return cls(name, lambda _: scorer, is_baseline=True)

    @property
    def is_costly(self) -> bool:
        """Whether another fold takes another fit."""
        return not self.is_baseline and self.parts is None

    def fit(self, fold: Fold) -> Scorer:
        return fold.once(self, lambda: self.make(fold))

    def uses(self, other: "Plan | None", fold: Fold) -> bool:
        return any(plan is other for _, plan in self.contents(fold))

    def contents(self, fold: Fold, share: float = 1.0) -> Iterator[tuple[float, "Plan"]]:
        """Itself and all that it is made of in this fold, each with its share of the whole."""
        yield share, self
        for own, part in self.parts(fold) if self.parts else ():
            yield from part.contents(fold, share * own)


class CrossValidation:
    """Every plan is tried on the same folds, and on each only once."""

    def __init__(
        self, judging: Dataset, folds: Sequence[Fold], final: Fold, settings: Settings
    ) -> None:
        self.judging, self.folds, self.final, self.settings = judging, folds, final, settings
        self.metric, self.repeats = judging.metric, 1 + folds[-1].repeat
        self._bare = judging.map(_only_statistics)
        self._scores: dict[Plan, dict[Fold, np.ndarray]] = {}
        self._statistics: dict[tuple[Plan, Fold], np.ndarray] = {}
        self._spreads: dict[Plan, float] = {}

    @property
    def is_held_out(self) -> bool:
        """If not, the only fold scores the lists that it learnt from."""
        return self.folds[0] is not self.final

    def run(self, plans: Sequence[Plan], folds: Sequence[Fold] | None = None) -> None:
        jobs = [
            (fold, plan)
            for fold, plan in product(folds or self.folds, plans)
            if fold not in self._scores.setdefault(plan, {})
        ]
        if not jobs:
            return
        # A fit for each core wastes less than all cores for each, if there are enough of them.
        is_parallel = all(plan.in_threads for plan in plans) and len(jobs) >= thread_count()
        mapping = threaded_map if is_parallel and self.judging.is_whole else map
        results = zip(jobs, mapping(self._held_scores, jobs), strict=True)
        how = {"iterable": results, "total": len(jobs), "delay": 0.5}
        for (fold, plan), scores in progress(self.settings, "cross-validating", **how):
            self._scores[plan][fold] = scores

    def _held_scores(self, job: tuple[Fold, Plan]) -> np.ndarray:
        fold, plan = job
        if plan.score:
            return plan.score(fold)
        if plan.is_baseline and len(fold.held) < len(self.judging):  # It is the same in every fold.
            scores = self.final.once(
                (self, plan), lambda: _all_scores(plan.fit(fold), self.judging)
            )
            return scores[self._rows(fold)]
        return _all_scores(plan.fit(fold), fold.held_of(self.judging))

    def _rows(self, fold: Fold) -> np.ndarray | slice:
        if len(fold.held) == len(self.judging):
            return slice(None)
        return fold.once((self, fold), lambda: members(self.judging.offsets, fold.held))

    def fold_scores(self, plan: Plan, fold: Fold) -> np.ndarray:
        self.run([plan], [fold])
        return self._scores[plan][fold]

    def scores(self, plan: Plan) -> np.ndarray:
        """[repeats, rows]."""
        self.run([plan])
        scores = np.empty((self.repeats, self.judging.offsets[-1]))
        for fold, own in self._scores[plan].items():
            scores[fold.repeat, self._rows(fold)] = own
        return scores

    def statistics(self, plan: Plan, folds: Sequence[Fold] | None = None) -> np.ndarray:
        """[lists, statistics] for the lists that the folds hold, as the mean over the repeats."""
        self.run([plan], folds)
        sums, counts = np.zeros((len(self.judging), self.metric.width)), np.zeros(len(self.judging))
        for fold in folds or self.folds:
            if (plan, fold) not in self._statistics:
                held, scores = fold.held_of(self._bare), self._scores[plan][fold]
                self._statistics[plan, fold] = list_statistics(held, scores)
            sums[fold.held] += self._statistics[plan, fold]
            counts[fold.held] += 1
        return sums[counts > 0] / counts[counts > 0, None]

    def score(self, plan: Plan, folds: Sequence[Fold] | None = None) -> float:
        return float(self.metric.score(self.statistics(plan, folds).sum(axis=0)))

    def spread(self, plan: Plan) -> float:
        """The median deviation of its scores, in the lists where they vary; 0 if none do."""
        if plan not in self._spreads:
            scores, offsets = self.scores(plan)[0], self.judging.offsets
            starts, sizes = offsets[:-1], np.diff(offsets)
            scores -= scores[starts].repeat(sizes)
            means, squares = (np.add.reduceat(x, starts) / sizes for x in (scores, scores**2))
            variances = (squares - means**2)[squares > 0]
            self._spreads[plan] = float(np.median(variances) ** 0.5) if len(variances) else 0.0
        return self._spreads[plan]

    def tried(self) -> dict[Plan, list[Fold]]:
        """The plans that have a name, each with the folds that it ran on."""
        return {plan: list(done) for plan, done in self._scores.items() if plan.name and done}


def scores_of(scorer: Scorer, lists: Lists) -> np.ndarray:
    """For lists that training has prepared. A label that it has not met takes global weights."""
    if lists.inputs.labels:
        lists = replace(lists, inputs=lists.inputs.known_to(Domains.of(scorer).names))
    return scorer.scores(scorer.prepared(lists))


def _all_scores(scorer: Scorer, dataset: Dataset) -> np.ndarray:
    return scorer.sharpness * dataset.joined(lambda lists: scores_of(scorer, lists))


def list_statistics(dataset: Dataset, scores: np.ndarray) -> np.ndarray:
    """[lists, statistics], given a score for every row of every shard."""

    def of_shard(shard: Shard) -> np.ndarray:
        start, stop = dataset.offsets[[shard.first, shard.first + shard.count]]
        return shard.load().list_statistics(scores[start:stop])

    return np.concatenate(dataset.over_shards(of_shard))


def _only_statistics(lists: Lists) -> Lists:
    """Quick to select from."""
    features = np.empty((lists.rows, 0)), Sparse.empty(lists.rows)
    bare = Lists(lists.ids, lists.offsets, Texts.of([]), {}, *features)
    return replace(bare, metric=lists.metric, statistics=lists.statistics)
