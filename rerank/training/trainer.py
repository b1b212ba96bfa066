"""What every method shares: cross-validation, early stopping, averaging, polish and history."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from operator import call
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from rerank.data import Dataset
from rerank.runtime.devices import uses_gpu
from rerank.runtime.progress import progress
from rerank.runtime.threads import thread_count, threaded_map
from rerank.settings import Settings
from rerank.training.folds import blended, can_fold, folds, simplest
from rerank.training.length import length_corrector
from rerank.training.method import Method
from rerank.training.methods import mert
from rerank.training.scaling import Scaling
from rerank.training.shortlist import is_deep, shortlisted, without_sparse
from rerank.training.state import State, at_unit_variance, partway, work_of

# With more lists than these for each weight, the penalty makes no measurable difference; and a gain
# on the training lists can be trusted.
_PLENTY_PER_WEIGHT, _TRUSTED_PER_WEIGHT = 100, 500
_CLEAR_GAIN = 5  # Standard errors. Fitting alone gains a few on the lists that were fitted.
_SHARES = np.array([0, 0.25, 0.5, 0.75, 1])


class Choice(NamedTuple):
    penalty: float
    steps: int  # How many of the method's steps to take
    score: float  # Over all held-out folds together


@dataclass
class Trainer:
    """One run on scaled lists. It selects by `validation` if there is any, or else by `dataset`."""

    method: Method
    options: Any  # The method's
    dataset: Dataset
    validation: Dataset | None
    scaling: Scaling
    settings: Settings
    baseline: np.ndarray | None = None  # Weights that the user already had
    leeway: float = 0.0  # Standard errors by which a shorter move from those must win
    share: float = 1.0  # How far the result moved from those
    choice: Choice | None = None  # For the linear weights
    history: list[dict[str, Any]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    _shortlist: tuple[Dataset, Dataset] | None = None  # With the lists that it was cut from

    @property
    def start(self) -> np.ndarray:
        return at_unit_variance(self.scaling.scaled(self.scaling.start_vector), self.dataset)

    @property
    def chooses_penalty(self) -> bool:
        is_open = self.settings.method_options.get("penalty") is None
        return is_open and bool(self.method.penalties) and can_fold(self.dataset, self.settings)

    def fit_linear(self) -> State:
        start = State(self.start)
        if self.needs_choice():
            has_effect = self.method.penalises_dense or self.scaling.names
            penalties = self.method.penalties if has_effect else [self.options.penalty]
            self.choice = self.choose("linear", lambda _: start, penalties)
        states = []
        for options in self.seeded(self.choice):
            states.append(
                self.run("linear", self.steps(self.dataset, start, options), options, self.choice)
            )
        state = self.averaged(states)
        if self.settings.polish:
            state = self._polished(state)
        if self.baseline is not None and self._is_doubtful(state, self.baseline):
            state = self._shrunk(state, self.baseline)
        return state

    def needs_choice(self) -> bool:
        is_scarce = len(self.dataset) < _PLENTY_PER_WEIGHT * len(self.scaling.deviation)
        return is_scarce and self.chooses_penalty and not self.choice

    def refit(self, dataset: Dataset, start: np.ndarray) -> np.ndarray:
        """Linear weights for some of the lists, trained as for all, but from a good start."""
        options = self.seeded(self.choice)[0]
        options = replace(options, restarts=0) if hasattr(options, "restarts") else options
        states = self.steps(dataset, State(at_unit_variance(start, dataset)), options)
        return deque(islice(states, self.choice and self.choice.steps), maxlen=1)[0].weights

    def shortlist(self, weights: np.ndarray | None = None) -> Dataset:
        """The rows that have a chance under `weights`. Only dense weights may pick those, since
        sparse ones that were fitted to a list would give its best rows away."""
        dataset = self.dataset
        if not (self.method.shortlists and is_deep(dataset, self.scaling.deviation)):
            return dataset
        if not self._shortlist or self._shortlist[0] is not dataset:
            if weights is None or self.scaling.names:
                plain = dataset.map(without_sparse)
                start = State(at_unit_variance(self.start[: plain.width], plain))
                weights = deque(self.steps(plain, start, self.options), maxlen=1)[0].weights
            self._shortlist = dataset, shortlisted(dataset, weights)
        return self._shortlist[1]

    def short_folds(self, purpose: str) -> Iterator[tuple[Dataset, Dataset, np.ndarray]]:
        """Folds that train on the shortlist, and hold out whole lists."""
        short = self.shortlist()
        for _, held, is_held in folds(self.dataset, self.settings, purpose):
            yield short.select(np.flatnonzero(~is_held)), held, is_held

    def seeded(self, choice: Choice | None) -> list[Any]:
        """The options for each seed."""
        options = replace(self.options, penalty=choice.penalty) if choice else self.options
        return [replace(options, seed=options.seed + n) for n in range(self.settings.seeds)]

    def steps(self, dataset: Dataset, start: State, options: Any) -> Iterator[State]:
        dataset.gain_unit  # noqa: B018 (all processes must work it out together, before any pass)
        states = self.method.steps(dataset, start, options)
        return self.at_best_length(dataset, states) if self.method.misses_length else states

    def at_best_length(self, dataset: Dataset, states: Iterator[State]) -> Iterator[State]:
        has_length = self.settings.fit_length and dataset.metric.length_column is not None
        return map(length_corrector(dataset), states) if has_length else states

    def score(self, state: State) -> float:
        return state.score(self.validation or self.dataset)

    def together(self, fits: Sequence[Callable[[], Any]], *shared: Dataset) -> list[Any]:
        """The results of independent fits. One for each core wastes less than all cores for each,
        if they are enough, and need neither torch nor other processes."""
        dataset, state = self.dataset, State(self.scaling.start_vector)
        if (
            not dataset.is_whole
            or thread_count() > len(fits)
            or self.method.needs_torch(self.settings)
            or (self.method.uses_torch and uses_gpu(self.options, work_of(dataset, state)))
        ):
            return [fit() for fit in fits]
        for lists in shared:  # Or each thread would make its own copy.
            lists.whole.load()
        return list(threaded_map(call, fits))

    def choose(
        self, phase: str, start: Callable[[int], State], penalties: Sequence[float]
    ) -> Choice:
        """The penalty and step that score best on held-out folds, each of which has its `start`."""
        metric, parts = self.dataset.metric, []

        def curve(kept: Dataset, held: Dataset, first: State, penalty: float) -> list[np.ndarray]:
            states = self.steps(kept, first, replace(self.options, penalty=penalty))
            return [state.list_statistics(held) for state in states]

        for fold, (kept, held, _) in enumerate(self.short_folds("cross-validating")):
            fits = [partial(curve, kept, held, start(fold), penalty) for penalty in penalties]
            parts.append(self.together(fits, kept, held))
        list_statistics = np.concatenate(parts, axis=2)  # [penalties, epochs, lists, statistics]
        scores = metric.score(list_statistics.sum(axis=2))
        best, epoch = np.unravel_index(scores.argmax(), scores.shape)
        penalty = penalties[best]
        if self.method.blends_penalties and self.scaling.names and phase == "linear":
            # Each domain refits the sparse weights on far fewer lists, so ties go to the strongest.
            by_domain = self.settings.clusters or self.dataset.head.inputs.labels
            strongest = penalties[simplest(list_statistics[:, epoch], metric)]
            penalty = (
                strongest if by_domain else blended(penalties, list_statistics[:, epoch], metric)
            )
        held_out = f"held-out {metric.name} {metric.text(scores.max())}"
        self.remarks.append(f"Cross-validation ({phase}) chose penalty {penalty:g}; {held_out}.")
        return Choice(penalty, int(epoch) + 1, float(scores.max()))

    def run(
        self, phase: str, states: Iterator[State], options: Any, choice: Choice | None = None
    ) -> State:
        """The chosen step, or else the first of highest score, with the history of all."""
        count = options.epochs if self.method.stops_early else options.restarts + 1
        takes_last = choice and not self.validation
        count = choice.steps if choice and takes_last else count
        patience = self.settings.patience if self.validation and self.method.stops_early else None
        metric, highest, idle, tensors = self.dataset.metric, -np.inf, 0, None
        with progress(self.settings, f"{self.settings.method}, {phase}", total=count) as bar:
            for epoch, state in enumerate(islice(states, count), start=1):
                scores = {"train": state.score(self.dataset)}
                if self.validation:
                    scores["validation"] = state.score(self.validation)
                where = {"phase": phase, "seed": options.seed, "epoch": epoch}
                self.history.append(
                    where | state.notes | {n: metric.shown(s) for n, s in scores.items()}
                )
                bar.set_postfix({name: metric.text(score) for name, score in scores.items()}, False)
                bar.update()
                score, idle = scores.get("validation", scores["train"]), idle + 1
                if takes_last or score > highest:
                    best, highest, idle = state, score, 0
                    if state.network is not None:
                        tensors = {k: v.clone() for k, v in state.network.state_dict().items()}
                if idle == patience:
                    break
        if tensors is not None:
            best.network.load_state_dict(tensors)
        return best

    def averaged(self, states: Sequence[State]) -> State:
        """The mean of several seeds' scores, each first brought to the same deviation."""
        if len(states) == 1:
            return states[0]
        metric, scores = self.dataset.metric, np.array(list(map(self.score, states)))
        spread = f"{metric.text(scores.mean())} ± {scores.std(ddof=1):.{metric.digits}f}"
        spread += f", from {metric.text(scores.min())} to {metric.text(scores.max())}"
        self.remarks.append(
            f"The model averages {len(states)} seeds, whose {metric.name} was {spread}."
        )
        deviations = np.array([state.spread(self.dataset) or 1 for state in states])
        shares, networks = deviations.mean() / deviations / len(states), [s.network for s in states]
        network = None if networks[0] is None else networks[0].summed(shares, networks)
        mean = State(shares @ np.stack([state.weights for state in states]), network)
        return next(self.at_best_length(self.dataset, iter([mean])))

    def _polished(self, state: State) -> State:
        options = mert.Options(seed=self.options.seed, restarts=0)
        directions = mert.search_directions(self.dataset, options)
        polished = mert.climb(self.dataset, state.weights, directions, options.epochs)
        return max(state, self.run("polish", iter([polished]), options), key=self.score)

    def _is_doubtful(self, state: State, baseline: np.ndarray) -> bool:
        """Whether a gain on the training lists may be no gain on others."""
        is_trusted = len(self.dataset) > _TRUSTED_PER_WEIGHT * len(baseline)
        if is_trusted or self.validation or not can_fold(self.dataset, self.settings):
            return False
        if self.choice:
            return self.choice.score <= self.score(State(baseline))
        list_statistics = (
            state.list_statistics(self.dataset),
            State(baseline).list_statistics(self.dataset),
        )
        return self.dataset.metric.compare_statistics(*list_statistics)[1] < _CLEAR_GAIN

    def _shrunk(self, state: State, baseline: np.ndarray) -> State:
        """Go from `baseline` towards `state` as far as held-out folds gain by it."""

        def between(dataset: Dataset, weights: np.ndarray) -> np.ndarray:
            return partway(baseline, weights, _SHARES[:, None], dataset)

        metric, start, parts = self.dataset.metric, self.start, []
        for kept, held, _ in folds(self.dataset, self.settings, "cross-validating"):
            points = between(kept, self.refit(kept, start))
            parts.append([State(weights).list_statistics(held) for weights in points])
        list_statistics = np.concatenate(parts, axis=1)
        top = best = int(metric.score(list_statistics.sum(axis=1)).argmax())
        for further in range(top + 1, len(_SHARES)):
            if (
                metric.compare_statistics(list_statistics[top], list_statistics[further])[1]
                < self.leeway
            ):
                best = further
        self.share = float(_SHARES[best])
        if 0 < self.share < 1:
            self.remarks.append(
                f"Held-out lists supported {self.share:.0%} of the move from the start."
            )
        return State(between(self.dataset, state.weights)[best])
