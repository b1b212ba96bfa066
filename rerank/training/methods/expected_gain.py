"""Expected gain under softmax(scores), by L-BFGS with annealing (Smith and Eisner 2006).

A reward for entropy keeps the softmax flat, where the objective is smooth and has few local optima.
Lowering that temperature in stages sharpens the softmax towards the top row. It stays well above
zero, since a sharp softmax fits the accidents of single lists.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rerank.losses import entropy, expected_statistics
from rerank.parts import Parts
from rerank.settings import Plan
from rerank.training.batches import Batch, whole_batches
from rerank.training.lbfgs import minimise
from rerank.training.problem import Corpus, Method, Step
from rerank.training.totals import total
from rerank.training.trainable import Trainable

_FIRST_TEMPERATURE = 0.3
_LAST_TEMPERATURE = 0.05
_LAST_FLEXIBLE_TEMPERATURE = 0.1  # Sparse weights or a network memorise more easily.
_SOFTNESS = 0.002
_STAGE_STEPS = 40
_TOLERANCE = 2e-4  # In deviations of a sentence's gain: about 0.002 BLEU.


def steps(problem: Corpus, start: np.ndarray, settings: Plan) -> Iterator[Step]:
    scorer = Trainable(problem, start, settings)
    batches = problem.parts.map(lambda part: whole_batches(part, settings))
    stages = anneal(lambda own: map(scorer, own), scorer.trained(), problem, batches, settings)
    return (scorer.step(**notes) for notes in stages)


def anneal(
    score: Callable[[list[Batch]], Iterable[Tensor]],
    parameters: Sequence[Tensor],
    problem: Corpus,
    batches: Parts[list[Batch]],
    settings: Plan,
) -> Iterator[dict[str, float]]:
    """Move `parameters`, on which each batch's `score` depends. Yields notes after each stage."""
    metric, by_corpus = problem.metric, settings.level == "corpus"
    # What turns the corpus score into a sum of sentence gains
    scale = float(len(problem) * problem.typical[metric.size_column] / problem.gain_unit)

    firsts = torch.from_numpy(len(problem) * problem.typical)

    def expectations(scores: Tensor, batch: Batch) -> Tensor:
        """[lists, …]: the entropy, then the expected statistics or the expected gain."""
        values = batch.statistics if by_corpus else batch.gains[..., None]
        expected = expected_statistics(scores, values, mask=batch.mask)
        return torch.column_stack([entropy(scores, mask=batch.mask), expected])

    def summed(part: list[Batch]) -> Tensor:
        return torch.cat(list(map(expectations, score(part), part))).sum(0, dtype=torch.float64)

    def objective(temperature: float) -> Tensor:
        sums = total(batches, summed, parameters)
        gain = scale * metric.smooth_score(firsts + sums[1:], _SOFTNESS) if by_corpus else sums[1]
        prior = settings.penalty * torch.stack([p.square().sum() for p in parameters]).sum() / 2
        return (prior - gain - temperature * sums[0]) / len(problem)

    last = _LAST_FLEXIBLE_TEMPERATURE if problem.is_flexible else _LAST_TEMPERATURE
    for temperature in np.geomspace(last, _FIRST_TEMPERATURE, settings.epochs)[::-1].tolist():
        stage = partial(objective, temperature)
        loss = minimise(stage, parameters, steps=_STAGE_STEPS, tolerance=_TOLERANCE)
        yield {"loss": loss, "temperature": temperature}


METHOD = Method(
    steps,
    epochs=2,
    penalty=0.2,
    penalties=(10, 2, 0.7, 0.2),
    network_penalties=(10, 3),
)
