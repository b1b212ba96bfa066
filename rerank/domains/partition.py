"""Which lists share weights: by their labels, or by clusters of their source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rerank.data import Inputs, argmax
from rerank.domains.vectors import DEFAULT_PRIOR, Trial, cross_validate_groupings
from rerank.errors import RerankError, listed
from rerank.scorers import GLOBAL, Domains, Router
from rerank.training.folds import can_fold, simplest
from rerank.training.state import State
from rerank.training.trainer import Trainer

_AUTO_COUNTS = (2, 3, 4, 6)
FEWEST_PER_CLUSTER = 30
_LEAST_EVIDENCE = 2.0  # Standard errors of held-out gain before `auto` takes clusters


@dataclass(frozen=True)
class Partition:
    names: list[str]
    groups: np.ndarray  # [lists]: from 1, or 0 for the global weights
    router: Router | None = None
    prior: float = DEFAULT_PRIOR

    def members(self) -> dict[str, np.ndarray]:
        """Each domain's lists. The global weights learn from all."""
        named = {name: np.flatnonzero(self.groups == g) for g, name in enumerate(self.names, 1)}
        return {GLOBAL: np.arange(len(self.groups)), **named}


def inputs_of(trainer: Trainer) -> Inputs:
    return trainer.dataset.whole.load().renumbered().inputs


def by_labels(trainer: Trainer, base: np.ndarray, known: Domains | None = None) -> Partition:
    inputs = inputs_of(trainer)
    labels = inputs.labels or [GLOBAL] * len(trainer.dataset)
    names = sorted(set(labels).difference(known.names if known else [GLOBAL]))
    index = {name: group for group, name in enumerate(names, start=1)}
    groups = np.array([index.get(label, 0) for label in labels])
    partition = Partition(
        names, groups, _label_router(inputs, names, groups, known) if names else None
    )
    if not (names and can_fold(trainer.dataset, trainer.settings)):
        return partition
    trials = cross_validate_groupings(
        trainer, base, {len(names): lambda _: groups}, refit_base=not known
    )
    return _chosen(trainer, partition, trials[len(names)])


def _label_router(
    inputs: Inputs, names: list[str], groups: np.ndarray, known: Domains | None
) -> Router | None:
    """Naive Bayes learns each domain by itself, so new ones join an old router as columns."""
    old = known.router if known else None
    if inputs.source is None or (known and not (old and old.kind == "bayes")):
        return old
    from rerank.domains.clustering import TermCounts

    labelled = np.flatnonzero(groups)
    source, labels = (
        [inputs.source[i] for i in labelled.tolist()],
        np.array(names)[groups[labelled] - 1],
    )
    if not old:
        return TermCounts.of(source).common(np.arange(len(source))).bayes_router(labels)
    new = TermCounts.of(source, old.terms).bayes_router(labels)
    return replace(old, names=old.names + new.names, matrix=np.hstack([old.matrix, new.matrix]))


def by_clusters(trainer: Trainer, base: np.ndarray, corpora: Sequence[Sequence[str]]) -> Partition:
    settings, source, size = trainer.settings, inputs_of(trainer).source or [], len(trainer.dataset)
    alone, auto = Partition([], np.zeros(size, int)), settings.clusters == "auto"
    counts = [k for k in _AUTO_COUNTS if k * FEWEST_PER_CLUSTER <= size]
    counts = counts if auto else [int(settings.clusters or 1)]
    if counts and 2 * counts[-1] > size:
        raise RerankError(f"clusters: {size} lists are too few for {counts[-1]} clusters")
    if counts in ([], [1]):
        trainer.remarks.append("There is one cluster, and so one weight vector.")
        return alone
    clusterer = _clusterer(trainer, base, source, corpora)

    def partition(count: int, lists: np.ndarray) -> Partition:
        router = clusterer.router(lists, count, settings.seed)
        return Partition(router.names, router.logits(source).argmax(axis=1) + 1, router)

    if not can_fold(trainer.dataset, settings):
        return alone if auto else partition(counts[0], np.arange(size))
    groupings = {k: lambda lists, k=k: partition(k, lists).groups for k in counts}
    trials = cross_validate_groupings(trainer, base, groupings, refit_base=True)
    best = max(trials, key=lambda count: trials[count].score)
    if auto and trials[best].standard_errors < _LEAST_EVIDENCE:
        trainer.remarks.append(
            "No clusters gained clearly on held-out lists, so there is one weight vector."
        )
        return alone
    # Of the counts that the folds cannot tell from the best, the fewest leave each the most lists.
    best = counts[
        simplest([trials[count].list_statistics for count in counts], trainer.dataset.metric)
    ]
    return _chosen(trainer, partition(best, np.arange(size)), trials[best])


def _clusterer(
    trainer: Trainer, base: np.ndarray, source: Sequence[str], corpora: Sequence[Sequence[str]]
) -> Any:
    from rerank.domains.clustering import ProfileClusterer
    from rerank.domains.entropy import EntropyClusterer

    if corpora:
        return EntropyClusterer(source, corpora)
    best = argmax(State(base).scores(shard := trainer.dataset.whole), trainer.dataset.offsets)
    words = np.array([len(sentence.split()) + 1 for sentence in source])
    return ProfileClusterer(source, shard.original().dense[best] / words[:, None])


def _chosen(trainer: Trainer, partition: Partition, trial: Trial) -> Partition:
    sizes = (f"{name} ({len(lists):,})" for name, lists in partition.members().items() if name)
    metric = trainer.dataset.metric
    gain = f"{metric.name} {metric.shown(trial.gain):+.{metric.digits}f}"
    trainer.remarks.append(f"Domains: {listed(sizes)}; held-out {gain} against one vector.")
    return replace(partition, prior=trial.prior)
