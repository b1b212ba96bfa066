"""Expected gain under softmax(scores), by L-BFGS with annealing (Smith and Eisner 2006).

A strong L2 penalty keeps the dense weights small and the softmax flat, where the objective is smooth
and has few local optima. Lowering it in stages sharpens the softmax towards the top row.

Sparse weights or a network could sharpen single lists and so memorise them. With those, a reward
for entropy keeps the softmax soft throughout.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rerank.losses import entropy, expected_gain_loss, expected_statistics
from rerank.settings import Settings
from rerank.training.batches import Batch, whole_batches
from rerank.training.lbfgs import minimise
from rerank.training.problem import Method, Problem, Step
from rerank.training.trainable import Trainable

_FIRST_PENALTY = 1.0
_DENSE_SHARE = 1 / 30  # The few dense weights end with this share of the others' penalty.
_ENTROPY_REWARD = 0.1
_SOFTNESS = 0.002
_STAGE_STEPS = 40
_TOLERANCE = 2e-4  # In deviations of a sentence's gain: about 0.002 BLEU.

Risk = Callable[[Sequence[Tensor]], Tensor]  # From each batch's scores to one number


def steps(problem: Problem, start: np.ndarray, settings: Settings) -> Iterator[Step]:
    scorer, batches = Trainable(problem, start, settings), whole_batches(problem, settings)
    risk = (_corpus_risk if settings.level == "corpus" else _sentence_risk)(problem, batches)

    def objective(dense_penalty: float) -> Tensor:
        scores = [scorer(batch) for batch in batches]
        dense, others = scorer.squared_norms()
        loss = risk(scores) + (dense_penalty * dense + settings.penalty * others) / 2
        if problem.is_flexible:
            entropies = [entropy(own, mask=b.mask) for own, b in zip(scores, batches, strict=True)]
            loss = loss - _ENTROPY_REWARD * torch.cat(entropies).sum(dtype=torch.float64)
        return loss / len(problem)

    first, last = max(settings.penalty, _FIRST_PENALTY), max(settings.penalty * _DENSE_SHARE, 1e-6)
    for penalty in np.geomspace(last, first, settings.epochs)[::-1]:
        stage = partial(objective, float(penalty))
        yield scorer.step(
            loss=minimise(stage, scorer.trained(), steps=_STAGE_STEPS, tolerance=_TOLERANCE)
        )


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
        return -scale * metric.formula(expected.sum(0, dtype=torch.float64), _SOFTNESS)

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
    epochs=3,
    penalty=0.03,
    penalties=(3, 1, 0.3, 0.03),
    network_penalties=(10, 3),
    # Under a soft softmax the expected length is not the top rows' length.
    misses_length=lambda problem, settings: settings.level == "sentence" or problem.is_flexible,
)
