"""Expected gain under softmax(scores), by L-BFGS with annealing (Smith and Eisner 2006).

A reward for entropy keeps the softmax flat, where the objective is smooth and has few local optima.
Lowering that temperature in stages sharpens the softmax towards the top row. It stays well above
zero, since a sharp softmax fits the accidents of single lists.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rerank.data import Dataset, Shard
from rerank.losses import entropy, expected_statistics
from rerank.scorers.batch import Batch
from rerank.training.gradient import squared_norm, summed
from rerank.training.lbfgs import minimise
from rerank.training.state import batches_in

_FIRST_TEMPERATURE = 0.3
_LAST_TEMPERATURE = 0.05
_LAST_FLEXIBLE_TEMPERATURE = 0.1  # Sparse weights or a network memorise more easily.
_SOFTNESS = 0.002
_STAGE_STEPS = 40
_TOLERANCE = 2e-4  # In deviations of a sentence's gain: about 0.002 BLEU.


def anneal(
    score: Callable[[Batch], Tensor],
    parameters: Sequence[Tensor],
    dataset: Dataset,
    options: Any,
    is_flexible: bool,
) -> Iterator[dict[str, float]]:
    """Move `parameters`, on which each batch's `score` depends. Yields notes after each stage."""
    metric, by_corpus = dataset.metric, options.level == "corpus"
    # What turns the corpus score into a sum of sentence gains
    scale = float(len(dataset) * dataset.typical[metric.size_column] / dataset.gain_unit)
    firsts = torch.from_numpy(len(dataset) * dataset.typical)

    def expectations(shard: Shard) -> Tensor:
        """The entropy, then the expected statistics or the expected gain."""
        batches, rows = batches_in(shard, parameters[0].device), []
        values = shard.derived(options.level, partial(_values, dataset, shard, batches, by_corpus))
        for batch, value in zip(batches, values, strict=True):
            scores = score(batch)
            expected = expected_statistics(scores, value, mask=batch.padding)
            rows.append(torch.column_stack([entropy(scores, mask=batch.padding), expected]))
        return torch.cat(rows).sum(0, dtype=torch.float64)

    def objective(temperature: float) -> Tensor:
        sums = total().cpu()  # Where a formula of a few numbers is quickest
        gain = scale * metric.smooth_score(firsts + sums[1:], _SOFTNESS) if by_corpus else sums[1]
        prior = options.penalty * squared_norm(parameters) / 2
        return (prior - gain - temperature * sums[0]) / len(dataset)

    total = summed(dataset, expectations, parameters)
    last = _LAST_FLEXIBLE_TEMPERATURE if is_flexible else _LAST_TEMPERATURE
    for temperature in np.geomspace(last, _FIRST_TEMPERATURE, options.epochs)[::-1].tolist():
        stage = partial(objective, temperature)
        loss = minimise(stage, parameters, steps=_STAGE_STEPS, tolerance=_TOLERANCE)
        yield {"loss": loss, "temperature": temperature}


def _values(dataset: Dataset, shard: Shard, batches: list[Batch], by_corpus: bool) -> list[Tensor]:
    """Differences from each list's first row, which stay precise in float32."""
    values = shard.load().statistics if by_corpus else dataset.gains(shard)[:, None]
    padded = (batch.padded(values) for batch in batches)
    return [rows.sub_(rows[:, :1].clone()).float() for rows in padded]
