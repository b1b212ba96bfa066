"""Pairwise logistic loss by AdaGrad, with lazy L1 on the sparse weights (Green et al. 2013)."""

import math
from typing import NamedTuple

import numpy as np

from rerank.compiled import helper, kernel
from rerank.rows import add_row, dot_row
from rerank.settings import Plan
from rerank.training.pairs import sample_pairs
from rerank.training.problem import Method, Problem, Step, widened

_PAIRS_PER_LIST = 15
_LISTS_PER_STEP = 20
_MIN_STEPS = 100  # Per epoch: few lists make smaller batches.
_RATE = 0.05


class Rule(NamedTuple):
    rate: float  # η
    l1: float  # λ
    free: int  # How many leading weights are not shrunk
    epsilon: float = 1e-3


class State(NamedTuple):
    weights: np.ndarray
    squares: np.ndarray  # Σ gradient²
    settled: np.ndarray  # The steps for which each weight has been shrunk
    gradient: np.ndarray  # All zero between steps

    @classmethod
    def of(cls, weights: np.ndarray) -> "State":
        size = len(weights)
        return cls(weights.copy(), np.zeros(size), np.zeros(size, np.int64), np.zeros(size))


class AdaGrad:
    def __init__(self, problem: Problem, start: np.ndarray, settings: Plan) -> None:
        self.rule = Rule(settings.learning_rate or _RATE, settings.penalty, problem.width)
        self.batch = _PAIRS_PER_LIST * min(_LISTS_PER_STEP, 1 + len(problem) // _MIN_STEPS)
        self.state, self.steps = State.of(start), 0

    def learn(self, problem: Problem, random: np.random.Generator) -> dict[str, float]:
        pairs = sample_pairs(problem, _PAIRS_PER_LIST, random)[random.permutation(len(problem))]
        pairs = pairs.reshape(-1, 2)
        features, batch = (problem.dense, problem.sparse.arrays), self.batch
        loss, self.steps = descend(features, pairs, batch, self.rule, self.state, self.steps)
        return {"loss": loss / max(1, int((pairs[:, 0] >= 0).sum()))}

    def newest(self) -> np.ndarray:
        return self.step().weights

    def forget(self) -> None:
        """It does not average."""

    def widen(self, start: np.ndarray) -> None:
        self.state = State(*map(widened, self.state, State.of(start)))

    def step(self, **notes: float) -> Step:
        settle_all(self.rule, self.state, self.steps)
        return Step(self.state.weights.copy(), None, notes)


@kernel
def descend(
    features: tuple, pairs: np.ndarray, batch: int, rule: Rule, state: State, steps: int
) -> tuple[float, int]:
    """One step for each `batch` pairs. Returns the summed loss and the new count of steps."""
    dense, (offsets, columns, _) = features
    width, loss = dense.shape[1], 0.0
    for first in range(0, len(pairs), batch):
        own = pairs[first : first + batch]
        for better, worse in own:
            if better >= 0:
                # Paying the shrinkage owed before reading a weight makes lazy L1 equal eager L1.
                for row in (better, worse):
                    for entry in range(offsets[row], offsets[row + 1]):
                        _settle(width + columns[entry], rule, state, steps)
                margin = dot_row(features, better, state.weights)
                margin -= dot_row(features, worse, state.weights)
                loss += max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))
                pull = 1 / (1 + math.exp(margin))
                add_row(features, better, -pull, state.gradient)
                add_row(features, worse, pull, state.gradient)
        for column in range(width):
            _move(column, rule, state)
        for row in own.ravel():
            if row >= 0:
                for entry in range(offsets[row], offsets[row + 1]):
                    _move(width + columns[entry], rule, state)
        steps += 1
    return loss, steps


@kernel
def settle_all(rule: Rule, state: State, steps: int) -> None:
    for column in range(rule.free, len(state.weights)):
        _settle(column, rule, state, steps)


@helper
def _rate(column: int, rule: Rule, state: State) -> float:
    squares = state.squares[column]
    return rule.rate / (math.sqrt(squares) + rule.epsilon) if squares else 0.0


@helper
def _move(column: int, rule: Rule, state: State) -> None:
    gradient, state.gradient[column] = state.gradient[column], 0.0
    state.squares[column] += gradient**2
    state.weights[column] -= _rate(column, rule, state) * gradient


@helper
def _settle(column: int, rule: Rule, state: State, steps: int) -> None:
    """Shrink a weight towards zero, for each step since it last was."""
    owed = rule.l1 * _rate(column, rule, state) * (steps - state.settled[column])
    weight = state.weights[column]
    state.weights[column] = math.copysign(max(0.0, abs(weight) - owed), weight)
    state.settled[column] = steps


METHOD = Method.online(AdaGrad, epochs=10, penalty=0.1, penalties=(0.1, 0.03, 0.01))
