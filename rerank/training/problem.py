"""What a method is given, and what it gives back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from rerank.metrics import Metric
from rerank.metrics.judged import Judged
from rerank.ragged import members, offsets_of
from rerank.rows import linear_scores
from rerank.scorers.network import Anchors, Network
from rerank.settings import Plan
from rerank.sparse import Sparse
from rerank.training.scaling import Scaling

_BACKGROUND_SENTENCES = 3


@dataclass(frozen=True)
class Step:
    """A model in scaled units, as it stands after an epoch, a stage or a restart."""

    weights: np.ndarray  # [dense columns + sparse columns]
    network: Network | None = None
    notes: dict[str, float] = field(default_factory=dict)  # For the history


@dataclass(frozen=True)
class Problem:
    """Lists with scaled features, and the metric's statistics."""

    judged: Judged
    rows: np.ndarray  # [rows], where each row is in `judged`
    offsets: np.ndarray  # [lists + 1]
    dense: np.ndarray  # float32 [rows, dense columns]
    sparse: Sparse
    statistics: np.ndarray  # [rows, statistics]
    # Set when a network is to be trained. Then `dense` holds the differences from the anchors.
    anchors: Anchors | None = None
    contexts: np.ndarray | None = None

    @classmethod
    def of(cls, judged: Judged, scaling: Scaling) -> "Problem":
        lists = judged.lists
        dense, sparse = scaling.features(lists)
        return cls(judged, np.arange(lists.rows), lists.offsets, dense, sparse, judged.statistics)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def metric(self) -> Metric:
        return self.judged.metric

    @property
    def width(self) -> int:
        return self.dense.shape[1]

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def is_flexible(self) -> bool:
        """Whether the model has enough weights to memorise the lists."""
        return self.anchors is not None or len(self.sparse.values) > 0

    def select(self, lists: np.ndarray) -> "Problem":
        return self.regroup(members(self.offsets, lists), offsets_of(self.sizes[lists]))

    def regroup(self, rows: np.ndarray, offsets: np.ndarray) -> "Problem":
        """New lists, each made of rows of one old list."""
        old_lists = np.searchsorted(self.offsets, rows[offsets[:-1]], side="right") - 1
        return replace(
            self,
            rows=self.rows[rows],
            offsets=offsets,
            dense=self.dense.take(rows, axis=0),
            sparse=replace(self.sparse.take(rows), names=self.sparse.names),
            statistics=self.statistics.take(rows, axis=0),
            contexts=None if self.contexts is None else self.contexts[old_lists],
        )

    def anchored(self, anchors: Anchors) -> "Problem":
        dense, contexts = anchors.inputs(self.judged.lists.dense[self.rows], self.offsets)
        return replace(self, dense=dense, anchors=anchors, contexts=contexts)

    def without_network(self) -> "Problem":
        return replace(self, anchors=None, contexts=None)

    def score(self, step: Step) -> float:
        return float(self.metric.score(self.totals(self.scores(step))))

    def scores(self, step: Step) -> np.ndarray:
        scores = linear_scores(self.dense, step.weights, self.sparse)
        if step.network and self.contexts is not None:
            scores += step.network.scores(self.dense, self.contexts, self.offsets)
        return scores

    def outcomes(self, scores: np.ndarray) -> np.ndarray:
        return self.metric.outcomes(self.statistics, scores, self.offsets)

    def totals(self, scores: np.ndarray) -> np.ndarray:
        return self.outcomes(scores).sum(axis=0)

    def centred(self, values: np.ndarray) -> np.ndarray:
        means = np.add.reduceat(values, self.offsets[:-1]) / self.sizes
        return values - np.repeat(means, self.sizes)

    def deviation(self, values: np.ndarray) -> float:
        """The typical deviation of per-row values within a list."""
        variances = np.add.reduceat(self.centred(values) ** 2, self.offsets[:-1]) / self.sizes
        return float(np.sqrt(variances.mean()))

    def softened(self, weights: np.ndarray) -> np.ndarray:
        """Scaled so that scores deviate by 1 within lists. A decoder's scale means nothing."""
        return weights / (self.deviation(self.scores(Step(weights))) or 1)

    @cached_property
    def gains(self) -> np.ndarray:
        """What each row adds to the corpus score, scaled to a deviation of 1 within lists."""
        return (self.centred(self._raw_gains) / self.gain_unit).astype(np.float32)

    @cached_property
    def gain_unit(self) -> float:
        """What one unit of gain is in score × size, where BLEU's size is the reference length."""
        return self.deviation(self._raw_gains) or 1.0

    @cached_property
    def _raw_gains(self) -> np.ndarray:
        # A sentence is scored beside average ones. That smooths it, as adding one to BLEU's counts
        # would, but also smooths the brevity penalty, so it does not favour short output.
        firsts, metric = self.statistics[self.offsets[:-1]], self.metric
        background = metric.background(
            _BACKGROUND_SENTENCES * firsts.mean(axis=0, dtype=np.float64)
        )
        scores = metric.scores_with(
            self.statistics, self.offsets, np.tile(background, (len(self), 1))
        )
        return scores * np.repeat((firsts + background)[:, metric.size_column], self.sizes)


class Learner(Protocol):
    """An online method: it takes lists a few at a time."""

    def learn(self, problem: Problem, random: np.random.Generator) -> dict[str, float]:
        """Pass once over the lists, in a random order. Returns notes for the history."""

    def step(self, **notes: float) -> Step:
        """The model so far, which may be an average."""

    def newest(self) -> np.ndarray:
        """The weights that the next update will start from."""

    def forget(self) -> None:
        """Start any average afresh."""

    def widen(self, start: np.ndarray) -> None:
        """Make room for new sparse columns, whose weights are at the end of `start`."""


LearnerType = Callable[[Problem, np.ndarray, Plan], Learner]


@dataclass(frozen=True)
class Method:
    """A method proposes steps from a start; `fit.py` does the rest."""

    steps: Callable[[Problem, np.ndarray, Plan], Iterator[Step]]
    epochs: int
    penalty: float  # Where there is plenty of data for each weight
    penalties: tuple[float, ...]  # What cross-validation tries, strongest first
    network_penalties: tuple[float, ...] = ()  # The same for an MLP; none if it cannot train one
    trains_sparse: bool = True
    # Whether it cannot see the top rows' length ratio, as when it judges sentences one by one.
    misses_length: bool = True
    # Whether each step goes on from the last, so that a run of poor ones is a reason to stop.
    stops_early: bool = True
    learner: LearnerType | None = None

    @classmethod
    def online(cls, make: LearnerType, **fields: Any) -> "Method":
        """A method that passes its learner over all the lists in each epoch."""

        def steps(problem: Problem, start: np.ndarray, settings: Plan) -> Iterator[Step]:
            learner, random = make(problem, start, settings), np.random.default_rng(settings.seed)
            for _ in range(settings.epochs):
                yield learner.step(**learner.learn(problem, random))

        return cls(steps, learner=make, **fields)


def widened(values: np.ndarray, start: np.ndarray) -> np.ndarray:
    """`values`, followed by what `start` has beyond them."""
    return np.append(values, start[len(values) :].astype(values.dtype))
