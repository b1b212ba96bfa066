"""Checks and choices before training starts."""

import logging

import numpy as np

from rerank.data import MAX_COLUMNS, Dataset, Weights, require_same_features
from rerank.errors import NoSignal, RerankError, listed
from rerank.features.spec import NGRAM_PREFIX, PREFIX
from rerank.training.method import has_module
from rerank.training.trainer import Trainer

log = logging.getLogger("rerank")

_COMMON_SHARE, _MOST_PROMOTED = 0.02, 512


def with_start(dataset: Dataset, given: Weights | None) -> tuple[Dataset, Weights]:
    """Settle which features are dense, and give each of those a start weight."""
    lists = dataset.head
    start = (given or Weights({})).for_lists(lists)
    # A name with an underscore reads as sparse, but one that is on every row is a dense feature.
    # Where all features are written as sparse, the common ones are.
    share, most = (_COMMON_SHARE, _MOST_PROMOTED) if lists.absent_is_zero else (1, None)
    counts = dataset.summed(lambda part: part.sparse.counts())
    top = np.sort(np.argsort(-counts, kind="stable")[:most])
    common = (
        lists.sparse.names[c] for c in top[counts[top] >= share * dataset.offsets[-1]].tolist()
    )
    names = [*start.dense, *(name for name in common if not name.startswith(NGRAM_PREFIX))]
    dataset = dataset.map(lambda part: part.with_dense(names), keep=False)
    lists = dataset.head
    if lists.dense.shape[1] > MAX_COLUMNS:
        raise RerankError(f"there are more than the limit of {MAX_COLUMNS:,} dense features")
    start = start.named_for(lists.layout)
    new = {label: width for label, width in lists.layout.items() if label not in start.dense}
    if start.dense.keys() - lists.layout.keys():
        new = {}  # So that the error names both sides.
    require_same_features({**start.layout, **new}, "the start weights", lists.layout, "the lists")
    if given and (unexpected := [label for label in new if not label.startswith(PREFIX)]):
        log.warning("features without a start weight start from 0: %s", listed(unexpected))
    dense = {label: start.dense.get(label, [0.0] * width) for label, width in lists.layout.items()}
    return dataset, Weights(dense, start.sparse)


def require_trainable(trainer: Trainer, oracle: np.ndarray) -> None:
    """`oracle` holds the list statistics of the best rows."""
    dataset, scaling, settings = trainer.dataset, trainer.scaling, trainer.settings
    metric = dataset.metric
    if np.diff(dataset.offsets).max() == 1:
        raise NoSignal("every list has one distinct row")
    if not (scaling.deviation.any() or has_module(settings)):
        raise NoSignal("no feature varies within any list")
    if metric.sign > 0 and metric.needs_references and metric.score(oracle.sum(axis=0)) == 0:
        raise NoSignal(f"even the best rows have {metric.name} 0; are these the right references?")
    dataset.gain_unit  # noqa: B018 (all processes must work it out together)
    if not any(dataset.over_shards(lambda shard: dataset.gains(shard).any())):
        raise NoSignal(f"each list's rows all have the same {metric.name}")
    if settings.scorer == "mlp" and not scaling.deviation[: scaling.width].any():
        raise RerankError("an MLP needs dense features that vary")
    if scaling.names and not trainer.method.trains_sparse:
        log.warning(
            "%s does not tune sparse features, so they keep their start weights", settings.method
        )
