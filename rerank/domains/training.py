"""Training a model with domains, corpus weights, or both."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rerank.domains.vectors import (
    DEFAULT_PRIOR,
    Trial,
    Vectors,
    cross_validate_groupings,
    grouped_scores,
    with_common_length,
)
from rerank.errors import RerankError, listed
from rerank.features.corpus_weights import CorpusWeights, CountTables
from rerank.formats.alignments import AlignedSentence
from rerank.metrics.judged import Judged
from rerank.ragged import argmax
from rerank.scorers.domains import GLOBAL, Domains
from rerank.scorers.model import Model
from rerank.scorers.router import Router
from rerank.sentences import Sentences
from rerank.training.fit import Trainer
from rerank.training.problem import Corpus, Problem, Step
from rerank.training.scaling import Scaling
from rerank.weights import Weights

if TYPE_CHECKING:
    from rerank.domains.clustering import Clusterer

_AUTO_COUNTS = (2, 3, 4, 6)
_FEWEST_PER_CLUSTER = 30
_LEAST_EVIDENCE = 2.0  # Standard errors of held-out gain before `auto` takes clusters


@dataclass(frozen=True)
class Resources:
    corpora: Sequence[Sequence[str]] = ()  # Source text of each component corpus
    tables: CountTables | None = None
    aligned: Sequence[AlignedSentence] | None = None  # By sentence id

    def of_sentences(self, ids: np.ndarray) -> "Resources":
        return replace(self, aligned=self.aligned and [self.aligned[i] for i in ids.tolist()])


@dataclass(frozen=True)
class Partition:
    names: list[str]
    groups: np.ndarray  # [lists]: from 1, or 0 for the global weights
    router: Router | None = None
    prior: float = DEFAULT_PRIOR


@dataclass
class DomainTrainer:
    trainer: Trainer[Problem]
    resources: Resources
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def inputs(self) -> Sentences:
        lists = self.trainer.problem.judged.lists
        return lists.inputs.take(lists.ids)

    def fit(self) -> Model:
        trainer, scaling, settings = self.trainer, self.trainer.scaling, self.trainer.settings
        base = trainer.fit(scaling.scaled(scaling.start_vector)).weights
        partition = self._by_clusters(base) if settings.clusters else self._by_labels(base)
        corpus = None
        if self.resources.tables:
            corpus = self._first_lambdas(partition, self.resources.tables)
            self._recompute(
                Model(scaling.start, domains=_placeholders(partition, scaling.start), corpus=corpus)
            )
            scaling = trainer.scaling
            base = trainer.fit(scaling.scaled(scaling.start_vector)).weights

        if settings.mixture and partition.names:
            from rerank.domains.mixture import fit_mixture

            source, names = self.inputs.source or [], partition.names
            vectors, gate = fit_mixture(
                trainer.problem, base, source, partition.groups, names, settings
            )
            partition = replace(partition, router=gate)
        else:
            vectors, problem = self._vectors(base, partition), trainer.problem
            if settings.fit_length and partition.groups.all():
                scores = grouped_scores(problem, vectors, partition.groups)
                vectors = with_common_length(problem, vectors, scores)
        if corpus and settings.corpus_weights == "bleu":
            self._train_lambdas(vectors, partition, corpus)

        weights, sharpness = scaling.weights(vectors[0])
        own = {
            name: scaling.weights(v, sharpness)[0]
            for name, v in zip(partition.names, vectors[1:], strict=True)
        }
        return Model(weights, sharpness, domains=Domains(own, partition.router), corpus=corpus)

    def extend(self, model: Model) -> tuple[Model, Model]:
        """`model` with the labels that it lacks: with its global weights, and with their own."""
        trainer, old = self.trainer, model.domains
        if model.corpus:  # A new domain takes the global λ.
            self._recompute(replace(model, domains=Domains({})), labelled=False)
        scaling = trainer.scaling
        base = scaling.scaled(scaling.start_vector)
        partition = self._by_labels(base, known=old)
        if not partition.names:
            raise RerankError("extend: the model already has every domain that is labelled")
        vectors = self._vectors(base, partition)[1:]
        new = {
            name: scaling.weights(v, 1.0)[0]
            for name, v in zip(partition.names, vectors, strict=True)
        }
        before = Domains(old.weights | dict.fromkeys(new, model.weights), old.router)
        return replace(model, domains=before), replace(
            model, domains=Domains(old.weights | new, partition.router)
        )

    def _vectors(self, base: np.ndarray, partition: Partition) -> np.ndarray:
        count = len(partition.names)
        return Vectors.fit(
            self.trainer, self.trainer.problem, base, partition.groups, count
        ).shrunk(partition.prior)

    def _by_labels(self, base: np.ndarray, known: Domains | None = None) -> Partition:
        labels = self.inputs.labels or [GLOBAL] * len(self.trainer.problem)
        names = sorted(set(labels).difference(known.names if known else [GLOBAL]))
        index = {name: group for group, name in enumerate(names, start=1)}
        groups = np.array([index.get(label, 0) for label in labels])
        partition = Partition(
            names, groups, self._label_router(names, groups, known) if names else None
        )
        if not (names and self.trainer.can_fold()):
            return partition
        grouping = {len(names): lambda _: groups}
        [trial] = cross_validate_groupings(
            self.trainer, base, grouping, refit_base=not known
        ).values()
        return self._chosen(partition, trial)

    def _label_router(
        self, names: list[str], groups: np.ndarray, known: Domains | None
    ) -> Router | None:
        """Naive Bayes learns each domain by itself, so new ones join an old router as columns."""
        old = known.router if known else None
        if self.inputs.source is None or (known and not (old and old.kind == "bayes")):
            return old
        from rerank.domains.clustering import TermCounts

        labelled = np.flatnonzero(groups)
        source, labels = (
            [self.inputs.source[i] for i in labelled.tolist()],
            np.array(names)[groups[labelled] - 1],
        )
        if not old:
            return TermCounts.of(source).common(np.arange(len(source))).bayes_router(labels)
        new = TermCounts.of(source, old.terms).bayes_router(labels)
        return replace(old, names=old.names + new.names, matrix=np.hstack([old.matrix, new.matrix]))

    def _by_clusters(self, base: np.ndarray) -> Partition:
        problem, settings, source = (
            self.trainer.problem,
            self.trainer.settings,
            self.inputs.source or [],
        )
        alone, auto = Partition([], np.zeros(len(problem), int)), settings.clusters == "auto"
        counts = (
            [k for k in _AUTO_COUNTS if k * _FEWEST_PER_CLUSTER <= len(problem)]
            if auto
            else [int(settings.clusters or 1)]
        )
        if counts and 2 * counts[-1] > len(problem):
            raise RerankError(
                f"clusters: {len(problem)} lists are too few for {counts[-1]} clusters"
            )
        if counts in ([], [1]):
            self.remarks.append("There is one cluster, and so one weight vector.")
            return alone
        clusterer = self._clusterer(base, source)

        def partition(count: int, lists: np.ndarray) -> Partition:
            router = clusterer.router(lists, count, settings.seed)
            return Partition(router.names, router.logits(source).argmax(axis=1) + 1, router)

        if not self.trainer.can_fold():
            return alone if auto else partition(counts[0], np.arange(len(problem)))
        groupings = {
            count: lambda lists, count=count: partition(count, lists).groups for count in counts
        }
        trials = cross_validate_groupings(self.trainer, base, groupings, refit_base=True)
        best = max(trials, key=lambda count: trials[count].score)
        if auto and trials[best].standard_errors < _LEAST_EVIDENCE:
            self.remarks.append(
                "No clusters gained clearly on held-out lists, so there is one weight vector."
            )
            return alone
        return self._chosen(partition(best, np.arange(len(problem))), trials[best])

    def _clusterer(self, base: np.ndarray, source: Sequence[str]) -> "Clusterer":
        if self.resources.corpora:
            from rerank.domains.entropy import EntropyClusterer

            return EntropyClusterer(source, self.resources.corpora)
        from rerank.domains.clustering import ProfileClusterer

        problem = self.trainer.problem
        best = argmax(problem.scores(Step(base)), problem.offsets)
        words = np.array([len(sentence.split()) + 1 for sentence in source])
        return ProfileClusterer(source, problem.judged.lists.dense[best] / words[:, None])

    def _chosen(self, partition: Partition, trial: Trial) -> Partition:
        sizes = np.bincount(partition.groups, minlength=len(partition.names) + 1)[1:]
        shown = listed(
            f"{name} ({size:,})" for name, size in zip(partition.names, sizes, strict=True)
        )
        metric = self.trainer.problem.metric
        gain = f"{metric.name} {metric.shown(trial.gain):+.{metric.digits}f}"
        self.remarks.append(f"Domains: {shown}; held-out {gain} against one vector.")
        return replace(partition, prior=trial.prior)

    def _members(self, partition: Partition) -> dict[str, np.ndarray]:
        """Each domain's lists. The global weights learn from all."""
        own = {
            name: np.flatnonzero(partition.groups == g) for g, name in enumerate(partition.names, 1)
        }
        return {GLOBAL: np.arange(len(partition.groups)), **own}

    def _first_lambdas(self, partition: Partition, tables: CountTables) -> CorpusWeights:
        from rerank.domains.perplexity import DevPairs
        from rerank.features.translation import FEATURES

        lambdas, aligned = {}, self.resources.aligned
        ids = self.trainer.problem.judged.lists.ids
        for name, lists in self._members(partition).items():
            lambdas[name] = np.ones((FEATURES, len(tables.files.phrases)))
            if aligned and self.trainer.settings.corpus_weights != "uniform":
                pairs = DevPairs([aligned[i] for i in ids[lists]], tables.corpora)
                before, lambdas[name] = pairs.perplexity(lambdas[name]), pairs.fitted()
                change = (
                    f"{before:.2f} with uniform λ, {pairs.perplexity(lambdas[name]):.2f} fitted"
                )
                self.remarks.append(f"Perplexity of {name or 'all domains'}: {change}.")
        return CorpusWeights(tables, lambdas)

    def _recompute(self, model: Model, labelled: bool = True) -> None:
        """Train from here on with the features that `model` would see."""

        def recomputed(problem: Corpus) -> Judged:
            judged = problem.parts.any().judged
            lists = judged.lists
            return replace(
                judged,
                lists=model.recomputed(lists if labelled else lists.without_labels()),
            )

        trainer, judged = self.trainer, recomputed(self.trainer.problem)
        trainer.scaling = Scaling.of(judged.lists, trainer.scaling.start)
        trainer.problem = Problem.of(judged, trainer.scaling)
        if trainer.validation:
            trainer.validation = Problem.of(recomputed(trainer.validation), trainer.scaling)

    def _train_lambdas(
        self, vectors: np.ndarray, partition: Partition, corpus: CorpusWeights
    ) -> None:
        from rerank.domains.corpus_training import train_jointly

        trainer = self.trainer
        for group, (name, lists) in enumerate(self._members(partition).items()):
            if len(lists) >= _FEWEST_PER_CLUSTER:
                vectors[group], corpus.lambdas[name] = train_jointly(
                    trainer.problem.select(lists),
                    vectors[group],
                    corpus.lambdas[name],
                    corpus.tables,
                    trainer.scaling,
                    trainer.settings,
                )


def _placeholders(partition: Partition, weights: Weights) -> Domains:
    return Domains(dict.fromkeys(partition.names, weights), partition.router)
