"""Choosing among a method's steps and penalties."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from rerank.progress import progress
from rerank.settings import Plan, Settings
from rerank.training.length import length_corrector
from rerank.training.problem import Corpus, Method, Step

Kind = TypeVar("Kind", bound=Corpus)


def run(method: Method, problem: Corpus, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    """A method's steps, each with its length corrected if the method needs that."""
    steps = method.steps(problem, start, settings)
    if not (settings.fit_length and method.misses_length) or problem.metric.length_column is None:
        return steps
    return map(length_corrector(problem), steps)


def split(problem: Kind, held: np.ndarray) -> tuple[Kind, Kind]:
    """The lists where `held` is false, and those where it is true."""
    return problem.select(np.flatnonzero(~held)), problem.select(np.flatnonzero(held))


def fold_numbers(lists: int, settings: Settings) -> np.ndarray:
    return np.random.default_rng(settings.seed).permutation(lists) % settings.folds


@dataclass(frozen=True)
class Choice:
    penalty: float
    steps: int  # How many of the method's steps to take
    score: float  # Over all held-out folds together
    scores: dict[float, float]  # The best that each penalty reached


def cross_validate(
    method: Method,
    problem: Corpus,
    starts: Sequence[np.ndarray],
    settings: Plan,
    penalties: Sequence[float],
) -> Choice:
    """The penalty and step that score best on held-out folds. Each fold has its own start."""
    numbers = fold_numbers(len(problem), settings)
    totals: dict[float, list[list[np.ndarray]]] = {penalty: [] for penalty in penalties}
    with progress(settings, "cross-validating", total=len(starts) * len(penalties)) as bar:
        for fold, start in enumerate(starts):
            kept, held = split(problem, numbers == fold)
            for penalty in penalties:
                steps = run(method, kept, start, replace(settings, penalty=penalty))
                totals[penalty].append([held.totals_under(step) for step in steps])
                bar.update()
    curves = {
        penalty: [problem.metric.score(np.sum(own, axis=0)) for own in zip(*folds, strict=False)]
        for penalty, folds in totals.items()
    }
    scores = {penalty: float(max(curve, default=-np.inf)) for penalty, curve in curves.items()}
    best = max(scores, key=scores.__getitem__)
    return Choice(best, int(np.argmax(curves[best] or [0])) + 1, scores[best], scores)


def best_step(scored: Iterable[tuple[Step, float]], patience: int | None) -> Step | None:
    """The first step of highest score, giving up after `patience` steps without a better one."""
    best, highest, idle = None, -np.inf, 0
    for step, score in scored:
        best, highest, idle = (step, score, 0) if score > highest else (best, highest, idle + 1)
        if idle == patience:
            break
    return best


def last_step(steps: Iterable[Step], start: np.ndarray) -> Step:
    last = deque(steps, maxlen=1)
    return last[0] if last else Step(start)
