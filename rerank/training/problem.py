"""What a method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from rerank.metrics import Metric
from rerank.metrics.judged import Judged
from rerank.parts import Parts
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


class Corpus(ABC):
    """All the lists to train on: one `Problem`, or many that are its parts. Whatever depends on
    every list is worked out here, so that it does not matter how they are divided."""

    offsets: np.ndarray  # [lists + 1]
    metric: Metric
    anchors: Anchors | None

    @property
    @abstractmethod
    def parts(self) -> Parts["Problem"]: ...

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def is_flexible(self) -> bool:
        """Whether the model has enough weights to memorise the lists."""

    @abstractmethod
    def map(self, function: Callable[["Problem"], "Problem"]) -> Self:
        """With each part replaced."""

    @abstractmethod
    def select(self, lists: np.ndarray) -> Self:
        """The lists at these ascending positions."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def anchored(self, anchors: Anchors) -> Self:
        def anchored(part: Problem) -> Problem:
            dense, contexts = anchors.inputs(part.judged.lists.dense[part.rows], part.offsets)
            return replace(part, dense=dense, anchors=anchors, contexts=contexts)

        return self.map(anchored)

    def without_network(self) -> Self:
        return self.map(lambda part: replace(part, anchors=None, contexts=None))

    def totals_under(self, step: Step) -> np.ndarray:
        return self.parts.summed(lambda part: part.totals(part.scores(step)))

    def outcomes_under(self, step: Step) -> np.ndarray:
        return self.parts.joined(lambda part: part.outcomes(part.scores(step)))

    def score(self, step: Step) -> float:
        return float(self.metric.score(self.totals_under(step)))

    def deviation(self, values: Callable[["Problem"], np.ndarray]) -> float:
        """The typical deviation of per-row values within a list."""
        variances = self.parts.joined(lambda part: part.means(part.centred(values(part)) ** 2))
        return float(np.sqrt(variances.mean()))

    def spread(self, step: Step) -> float:
        return self.deviation(lambda part: part.scores(step))

    def softened(self, weights: np.ndarray) -> np.ndarray:
        """Scaled so that scores deviate by 1 within lists. A decoder's scale means nothing."""
        return weights / (self.spread(Step(weights)) or 1)

    @cached_property
    def typical(self) -> np.ndarray:
        """The mean statistics of the lists' first rows."""
        firsts = self.parts.joined(lambda part: part.statistics[part.offsets[:-1]])
        return firsts.mean(axis=0, dtype=np.float64)

    @cached_property
    def gain_unit(self) -> float:
        """What one unit of gain is in score × size, where BLEU's size is the reference length."""
        typical = self.typical
        return self.deviation(lambda part: part.raw_gains(typical)) or 1.0


class Place(NamedTuple):
    """What a part knows of its corpus."""

    first_list: int
    typical: np.ndarray
    gain_unit: float


@dataclass(frozen=True)
class Problem(Corpus):
    """Lists with scaled features, and the metric's statistics."""

    origin: Callable[[], Judged]
    metric: Metric
    rows: np.ndarray  # [rows], where each row is in `judged`
    offsets: np.ndarray  # [lists + 1]
    dense: np.ndarray  # float32 [rows, dense columns]
    sparse: Sparse
    statistics: np.ndarray  # [rows, statistics]
    # Set when a network is to be trained. Then `dense` holds the differences from the anchors.
    anchors: Anchors | None = None
    contexts: np.ndarray | None = None
    place: Place | None = None

    @classmethod
    def of(cls, judged: Judged, scaling: Scaling) -> "Problem":
        lists, rows = judged.lists, np.arange(judged.lists.rows)
        features, offsets = scaling.features(lists), lists.offsets.copy()
        return cls(lambda: judged, judged.metric, rows, offsets, *features, judged.statistics)

    @property
    def judged(self) -> Judged:
        return self.origin()

    @property
    def parts(self) -> Parts["Problem"]:
        return Parts.whole(self)

    @property
    def width(self) -> int:
        return self.dense.shape[1]

    @property
    def is_flexible(self) -> bool:
        return self.anchors is not None or len(self.sparse.values) > 0

    def map(self, function: Callable[["Problem"], "Problem"]) -> Any:
        return function(self)

    def select(self, lists: np.ndarray) -> Self:
        return self.regroup(members(self.offsets, lists), offsets_of(self.sizes[lists]))

    def regroup(self, rows: np.ndarray, offsets: np.ndarray) -> Self:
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

    def scores(self, step: Step) -> np.ndarray:
        scores = linear_scores(self.dense, step.weights, self.sparse)
        if step.network and self.contexts is not None:
            scores += step.network.scores(self.dense, self.contexts, self.offsets)
        return scores

    def outcomes(self, scores: np.ndarray) -> np.ndarray:
        return self.metric.outcomes(self.statistics, scores, self.offsets)

    def totals(self, scores: np.ndarray) -> np.ndarray:
        return self.outcomes(scores).sum(axis=0)

    def means(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.offsets[:-1]) / self.sizes

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - np.repeat(self.means(values), self.sizes)

    @cached_property
    def gains(self) -> np.ndarray:
        """What each row adds to the corpus score, scaled to a deviation of 1 within lists."""
        whole = self.place or self
        return (self.centred(self.raw_gains(whole.typical)) / whole.gain_unit).astype(np.float32)

    def raw_gains(self, typical: np.ndarray) -> np.ndarray:
        # A sentence is scored beside average ones. That smooths it, as adding one to BLEU's counts
        # would, but also smooths the brevity penalty, so it does not favour short output.
        firsts, metric = self.statistics[self.offsets[:-1]], self.metric
        background = metric.background(_BACKGROUND_SENTENCES * typical)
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

    # A batch method takes any `Corpus`, and the others a `Problem`.
    steps: Callable[[Any, np.ndarray, Plan], Iterator[Step]]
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
