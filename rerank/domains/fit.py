"""Fitting a model with domains, corpus weights, or both."""

from collections.abc import Sequence
from dataclasses import replace

from rerank.domains.partition import by_clusters, by_labels, inputs_of
from rerank.domains.vectors import group_vectors, grouped_scores, with_common_length
from rerank.errors import RerankError, refuse
from rerank.features.corpus_weights.recompute import CountTables
from rerank.formats.moses.alignments import AlignedSentence
from rerank.scorers import Domains, Linear, Mixture, Model
from rerank.settings import Settings
from rerank.training.state import State
from rerank.training.trainer import Trainer


def fit_domains(
    trainer: Trainer,
    corpora: Sequence[Sequence[str]] = (),
    tables: CountTables | None = None,
    aligned: Sequence[AlignedSentence] | None = None,
) -> Model:
    settings, corpus, base = trainer.settings, None, trainer.fit_linear().weights
    partition = (
        by_clusters(trainer, base, corpora) if settings.clusters else by_labels(trainer, base)
    )
    names, groups, router = partition.names, partition.groups, partition.router
    if tables:
        from rerank.domains.corpus_weights import fit as lambdas

        corpus, start = (
            lambdas.first_lambdas(trainer, partition, tables, aligned),
            trainer.scaling.start,
        )
        routing = Domains(start, by_name=dict.fromkeys(names, start), router=router)
        trainer = lambdas.with_features_of(Model(routing, corpus), trainer)
        base = trainer.fit_linear().weights
    dataset = trainer.dataset
    if settings.mixture and names:
        from rerank.domains.mixture import fit_mixture

        source = inputs_of(trainer).source or []
        vectors, router = fit_mixture(dataset, base, source, groups, names, settings)
    else:
        vectors = group_vectors(trainer, dataset, base, groups, len(names))(partition.prior)
        if settings.fit_length and groups.all():
            vectors = with_common_length(dataset, vectors, grouped_scores(dataset, vectors, groups))
    if corpus and settings.corpus_weights == "bleu":
        lambdas.train_lambdas(trainer, vectors, partition, corpus)
    weights, sharpness = trainer.scaling.weights(vectors[0])
    if not names:
        return Model(Linear(weights, sharpness), corpus)
    by_name = {
        n: trainer.scaling.weights(v, sharpness)[0] for n, v in zip(names, vectors[1:], strict=True)
    }
    return Model(
        (Mixture if settings.mixture else Domains)(weights, sharpness, by_name, router), corpus
    )


def extend_domains(trainer: Trainer, model: Model) -> Model:
    """`model`, with weights for the labels that it lacks."""
    if model.corpus:  # A new domain takes the global λ.
        from rerank.domains.corpus_weights.fit import with_features_of

        trainer = with_features_of(model.of_domain(""), trainer)
    base, old = trainer.scaling.scaled(trainer.scaling.start_vector), model.domains
    if trainer.needs_choice():
        trainer.choice = trainer.choose(
            "linear", lambda _: State(trainer.start), trainer.method.penalties
        )
    if not (names := (partition := by_labels(trainer, base, known=old)).names):
        raise RerankError("extend: the model already has every domain that is labelled")
    vectors = group_vectors(trainer, trainer.dataset, base, partition.groups, len(names))(
        partition.prior
    )
    new = {n: trainer.scaling.weights(v, 1.0)[0] for n, v in zip(names, vectors[1:], strict=True)}
    scorer = replace(
        old, sharpness=model.scorer.sharpness, by_name=old.by_name | new, router=partition.router
    )
    return replace(model, scorer=scorer)


def require_domain_inputs(settings: Settings, **given: bool) -> None:
    """`given` says which of `train`'s optional inputs there are."""
    grouped = given["domains"] or settings.clusters is not None
    clusters, mixture, extend = settings.clusters, settings.mixture, settings.extend
    source, counts, alignment = given["source"], given["counts"], given["alignment"]
    by_perplexity = counts and settings.corpus_weights == "perplexity"
    rules = {
        "give domains or clusters, not both": given["domains"] and clusters,
        "clusters need the source": clusters and not source,
        "corpora are for clusters": given["corpora"] and not clusters,
        "a mixture needs the source, and domains or clusters": mixture and not (grouped and source),
        "a mixture cannot have corpus weights, or extend a model": mixture and (counts or extend),
        "extend needs a start model and domains, and no counts": extend
        and (counts or not (given["init"] and given["domains"])),
        "corpus weights need the source": counts and not source,
        "corpus weights by perplexity need an alignment": by_perplexity and not alignment,
        "an alignment is for corpus weights, which need counts": alignment and not counts,
        "a network takes no domains or counts": settings.scorer != "linear" and (grouped or counts),
    }
    refuse(rules)
