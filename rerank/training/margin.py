"""The hope and fear updates of k-best MIRA and of relative margin."""

from typing import Any, NamedTuple

import numpy as np

from rerank.compiled import helper, vector_kernel
from rerank.metrics.base import score_with
from rerank.rows import add_row, clear_row, dot_row
from rerank.training.problem import Problem, Step, widened

_DECAY = 0.999


class Limits(NamedTuple):
    margin_step: float  # C
    spread_step: float = 0.0  # D; MIRA has none
    spread: float = 0.0  # B


class State(NamedTuple):
    weights: np.ndarray
    # Σ (step number × change), from which the mean of all steps follows without visiting them.
    timed_changes: np.ndarray
    scratch: np.ndarray  # All zero between uses
    background: np.ndarray  # Decayed statistics of earlier hope rows

    @classmethod
    def of(cls, weights: np.ndarray, statistics: int) -> "State":
        return cls(
            weights.copy(), np.zeros(len(weights)), np.zeros(len(weights)), np.ones(statistics)
        )


class MarginLearner:
    def __init__(self, problem: Problem, start: np.ndarray, limits: Limits) -> None:
        self.state = State.of(start, problem.statistics.shape[1])
        self.limits, self.gain_unit, self.steps = limits, problem.gain_unit, 0

    def learn(self, problem: Problem, random: np.random.Generator) -> dict[str, float]:
        metric = problem.metric
        loss, spread = _pass(
            (problem.dense, problem.sparse.arrays),
            problem.offsets,
            (metric.compiled(), problem.statistics, metric.size_column, self.gain_unit),
            random.permutation(len(problem)),
            self.limits,
            self.state,
            self.steps,
        )
        self.steps += len(problem)
        return {"loss": loss / len(problem), "spread": spread / len(problem)}

    def newest(self) -> np.ndarray:
        return self.state.weights

    def forget(self) -> None:
        self.state.timed_changes[:], self.steps = 0, 0

    def widen(self, start: np.ndarray) -> None:
        weights, timed_changes, _, background = self.state
        self.state = State(
            widened(weights, start), widened(timed_changes, 0 * start), 0 * start, background
        )

    def step(self, **notes: float) -> Step:
        return Step(self.state.weights - self.state.timed_changes / max(self.steps, 1), None, notes)


@vector_kernel
def _pass(
    features: tuple,
    offsets: np.ndarray,
    judge: tuple,
    order: np.ndarray,
    limits: Limits,
    state: State,
    steps: int,
) -> tuple[float, float]:
    """Returns the sums of the hinge loss and of the spread."""
    statistics, background = judge[1], state.background
    longest = 0
    for index in order:
        longest = max(longest, offsets[index + 1] - offsets[index])
    scores, gains, scratch = np.empty(longest), np.empty(longest), np.empty(len(background))
    total_loss = total_spread = 0.0
    for index in order:
        start, size = offsets[index], offsets[index + 1] - offsets[index]
        for row in range(size):
            scores[row] = dot_row(features, start + row, state.weights)
        background_gains(judge, start, background, scratch, gains[:size])
        hope, loss, spread = update(features, start, scores[:size], gains, limits, state, steps)
        if hope >= 0:
            for column in range(len(background)):
                background[column] = _DECAY * background[column] + statistics[hope, column]
        total_loss, total_spread, steps = total_loss + loss, total_spread + spread, steps + 1
    return total_loss, total_spread


@helper
def background_gains(
    judge: tuple[Any, np.ndarray, int, float],
    start: int,
    background: np.ndarray,
    scratch: np.ndarray,
    gains: np.ndarray,
) -> None:
    """score(background + row) × size. Without the size, gaps would vanish as background grows."""
    compiled, statistics, size_column, unit = judge
    size = (background[size_column] + statistics[start, size_column]) / unit
    for index in range(len(gains)):
        gains[index] = size * score_with(compiled, statistics, start + index, background, scratch)


@helper
def update(
    features: tuple,
    start: int,
    scores: np.ndarray,
    gains: np.ndarray,
    limits: Limits,
    state: State,
    steps: int,
) -> tuple[int, float, float]:
    """Update on one list. Returns the hope row (−1 if it is no better than fear), the hinge loss,
    and the spread from hope to the lowest-scoring row."""
    hope = fear = worst = 0
    for row in range(len(scores)):
        hope = row if scores[row] + gains[row] > scores[hope] + gains[hope] else hope
        fear = row if scores[row] - gains[row] > scores[fear] - gains[fear] else fear
        worst = row if scores[row] < scores[worst] else worst
    spread = scores[hope] - scores[worst]
    if gains[hope] <= gains[fear]:
        return -1, 0.0, spread
    loss = gains[hope] - gains[fear] - (scores[hope] - scores[fear])
    _close_gap(features, start + hope, start + fear, loss, limits.margin_step, state, steps)
    if limits.spread_step:
        highest = dot_row(features, start + hope, state.weights)
        excess = highest - dot_row(features, start + worst, state.weights) - limits.spread
        _close_gap(features, start + worst, start + hope, excess, limits.spread_step, state, steps)
    return start + hope, loss, spread


@helper
def _close_gap(
    features: tuple, up: int, down: int, gap: float, cap: float, state: State, steps: int
) -> None:
    """w += α·u, with u = f(up) − f(down) and α = clip(gap / ‖u‖², 0, cap)."""
    if gap <= 0:
        return
    add_row(features, up, 1.0, state.scratch)
    add_row(features, down, -1.0, state.scratch)
    norm = dot_row(features, up, state.scratch) - dot_row(features, down, state.scratch)
    clear_row(features, up, state.scratch)
    clear_row(features, down, state.scratch)
    if norm > 1e-12:
        size = min(gap / norm, cap)
        for row, change in ((up, size), (down, -size)):
            add_row(features, row, change, state.weights)
            add_row(features, row, steps * change, state.timed_changes)
