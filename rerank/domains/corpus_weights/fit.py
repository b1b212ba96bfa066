"""Each domain's λ, and a trainer for the features that they give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rerank.data import Dataset
from rerank.domains.corpus_weights.joint import train_jointly
from rerank.domains.corpus_weights.perplexity import DevPairs
from rerank.domains.partition import FEWEST_PER_CLUSTER, Partition
from rerank.features.corpus_weights.recompute import CorpusWeights, CountTables
from rerank.features.corpus_weights.translation import FEATURES
from rerank.formats.moses.alignments import AlignedSentence
from rerank.scorers import Model
from rerank.training.scaling import Scaling
from rerank.training.trainer import Trainer


def first_lambdas(
    trainer: Trainer,
    partition: Partition,
    tables: CountTables,
    aligned: Sequence[AlignedSentence] | None,
) -> CorpusWeights:
    """Uniform, or fitted to the perplexity of `aligned`, which goes by id."""
    lambdas, ids = {}, trainer.dataset.whole.load().ids
    for name, lists in partition.members().items():
        lambdas[name] = np.ones((FEATURES, len(tables.files.phrases)))
        if aligned and trainer.settings.corpus_weights != "uniform":
            pairs = DevPairs([aligned[i] for i in ids[lists]], tables.corpora)
            before, lambdas[name] = pairs.perplexity(lambdas[name]), pairs.fitted()
            change = f"{before:.2f} with uniform λ, {pairs.perplexity(lambdas[name]):.2f} fitted"
            trainer.remarks.append(f"Perplexity of {name or 'all domains'}: {change}.")
    return CorpusWeights(tables, lambdas)


def with_features_of(model: Model, trainer: Trainer) -> Trainer:
    def recomputed(dataset: Dataset) -> Dataset:
        lists = dataset.whole.unscaled()
        known = replace(lists, inputs=lists.inputs.known_to(model.domains.names))
        return Dataset.of(replace(model.recomputed(known), inputs=lists.inputs))

    scaling = Scaling.of(dataset := recomputed(trainer.dataset), trainer.scaling.start)
    validation = trainer.validation and scaling.applied(recomputed(trainer.validation))
    return replace(
        trainer, dataset=scaling.applied(dataset), validation=validation, scaling=scaling
    )


def train_lambdas(
    trainer: Trainer, vectors: np.ndarray, partition: Partition, corpus: CorpusWeights
) -> None:
    """Together with the weights, in place."""
    for group, (name, lists) in enumerate(partition.members().items()):
        if len(lists) >= FEWEST_PER_CLUSTER:
            start, how = (vectors[group], corpus.lambdas[name]), (trainer.scaling, trainer.settings)
            fitted = train_jointly(trainer.dataset.select(lists), *start, corpus.tables, *how)
            vectors[group], corpus.lambdas[name] = fitted
