"""A model during training."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rerank.data import Dataset, Shard, linear_scores
from rerank.scorers import batch_rows, device_of, module_scores

_SPARSE_WORK = 50  # For each row


@dataclass(frozen=True)
class State:
    """In scaled units, as it stands after an epoch, a stage or a restart."""

    weights: np.ndarray  # [dense columns + sparse columns]
    network: Any = None  # A module, which the method goes on changing
    notes: dict[str, float] = field(default_factory=dict)  # For the history

    def scores(self, shard: Shard) -> np.ndarray:
        lists = shard.load()
        scores = linear_scores(lists.dense, self.weights, lists.sparse)
        if self.network is not None:
            batches = batches_in(shard, device_of(self.network), batch_rows(self.network))
            scores += module_scores(self.network, batches, lists.rows)
        return scores

    def list_statistics(self, dataset: Dataset) -> np.ndarray:
        return np.concatenate(
            dataset.over_shards(lambda s: s.load().list_statistics(self.scores(s)))
        )

    def score(self, dataset: Dataset) -> float:
        return float(dataset.metric.score(self.list_statistics(dataset).sum(axis=0)))

    def spread(self, dataset: Dataset) -> float:
        """The deviation of scores within lists."""
        return dataset.deviation(self.scores)


def at_unit_variance(weights: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Scaled so that scores deviate by 1 within lists. A decoder's scale means nothing."""
    return weights / (State(weights).spread(dataset) or 1)


def work_of(dataset: Dataset, state: State) -> float:
    """About how many products scoring all the lists takes. A module may take any number."""
    if state.network is not None and batch_rows(state.network):
        return np.inf
    network = () if state.network is None else state.network.parameters()
    sparse = _SPARSE_WORK * (len(state.weights) > dataset.width)
    return float(dataset.offsets[-1] * (dataset.width + sparse + sum(p.numel() for p in network)))


def batches_in(shard: Shard, device: Any, rows: int | None = None) -> list[Any]:
    """They stay on the device, if there is room."""
    from rerank.scorers.batch import batches_of

    return shard.derived(
        (device.type, rows),
        lambda: list(batches_of(shard.load(), device, shard.original, rows=rows)),
    )
