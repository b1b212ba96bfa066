"""Expected gain under softmax(scores), by L-BFGS with annealing (Smith and Eisner 2006).

A reward for entropy keeps the softmax flat, where the objective is smooth and has few local optima.
Lowering that temperature in stages sharpens the softmax towards the top row. It stays well above
zero, since a sharp softmax fits the accidents of single lists.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rerank.losses import entropy, expected_gain_loss, expected_statistics
from rerank.settings import Plan
from rerank.training.batches import Batch, whole_batches
from rerank.training.lbfgs import minimise
from rerank.training.problem import Method, Problem, Step
from rerank.training.trainable import Trainable

_FIRST_TEMPERATURE = 0.3
_LAST_TEMPERATURE = 0.05
_LAST_FLEXIBLE_TEMPERATURE = 0.1  # Sparse weights or a network memorise more easily.
_SOFTNESS = 0.002
_STAGE_STEPS = 40
_TOLERANCE = 2e-4  # In deviations of a sentence's gain: about 0.002 BLEU.

Risk = Callable[[Sequence[Tensor]], Tensor]  # From each batch's scores to one number


def steps(problem: Problem, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    scorer, batches = Trainable(problem, start, settings), whole_batches(problem, settings)
    stages = anneal(
        lambda: [scorer(batch) for batch in batches], scorer.trained(), problem, batches, settings
    )
    return (scorer.step(**notes) for notes in stages)


def anneal(
    score: Callable[[], Sequence[Tensor]],
    parameters: Sequence[Tensor],
    problem: Problem,
    batches: Sequence[Batch],
    settings: Plan,
) -> Iterator[dict[str, float]]:
    """Move `parameters`, on which `score` depends for each batch. Yields notes after each stage."""
    risk = (_corpus_risk if settings.level == "corpus" else _sentence_risk)(problem, batches)

    def objective(temperature: float) -> Tensor:
        scores = score()
        entropies = [entropy(own, mask=b.mask) for own, b in zip(scores, batches, strict=True)]
        reward = temperature * torch.cat(entropies).sum(dtype=torch.float64)
        prior = settings.penalty * torch.stack([p.square().sum() for p in parameters]).sum() / 2
        return (risk(scores) - reward + prior) / len(problem)

    last = _LAST_FLEXIBLE_TEMPERATURE if problem.is_flexible else _LAST_TEMPERATURE
    for temperature in np.geomspace(last, _FIRST_TEMPERATURE, settings.epochs)[::-1].tolist():
        stage = partial(objective, temperature)
        loss = minimise(stage, parameters, steps=_STAGE_STEPS, tolerance=_TOLERANCE)
        yield {"loss": loss, "temperature": temperature}


def _corpus_risk(problem: Problem, batches: Sequence[Batch]) -> Risk:
    """Minus the corpus score of the expected statistics, in the units of summed sentence gains."""
    metric = problem.metric
    size = problem.statistics[problem.offsets[:-1], metric.size_column].sum(dtype=np.float64)
    scale = float(size) / problem.gain_unit

    def risk(scores: Sequence[Tensor]) -> Tensor:
        pairs = zip(scores, batches, strict=True)
        expected = torch.cat(
            [expected_statistics(own, b.statistics, mask=b.mask) for own, b in pairs]
        )
        return -scale * metric.smooth_score(expected.sum(0, dtype=torch.float64), _SOFTNESS)

    return risk


def _sentence_risk(problem: Problem, batches: Sequence[Batch]) -> Risk:
    gains = [batch.padded(problem.gains) for batch in batches]

    def risk(scores: Sequence[Tensor]) -> Tensor:
        each = zip(scores, gains, batches, strict=True)
        return torch.cat([expected_gain_loss(s, g, mask=b.mask) for s, g, b in each]).sum(
            dtype=torch.float64
        )

    return risk


METHOD = Method(
    steps,
    epochs=2,
    penalty=0.2,
    penalties=(10, 2, 0.7, 0.2),
    network_penalties=(10, 3),
)
