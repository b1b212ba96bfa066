"""Fitting a model with domains, corpus weights, or both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rerank.errors import RerankError, listed, refuse
from rerank.features.corpus_weights.recompute import CountTables
from rerank.formats.moses.alignments import AlignedSentence
from rerank.scorers import Domains, Mixture, Scorer
from rerank.settings import Settings
from rerank.training.fitters.domains.partition import Grouping, by_clusters, by_labels, inputs_of
from rerank.training.fitters.domains.vectors import (
    DEFAULT_PRIOR,
    PRIORS,
    SEARCH_PRIOR,
    GroupFit,
    as_domains,
)
from rerank.training.fitters.fitter import Fitter
from rerank.training.fitters.linear import LinearFit
from rerank.training.folds import Fold
from rerank.training.plans import Plan
from rerank.training.selection import (
    choice,
    first_supported,
    first_with_any_support,
    most_supported,
)

FEWEST_PER_CLUSTER = 30
_AUTO_COUNTS = (2, 3, 4, 6)

# From a fit of the groups and a prior, to the plan that is saved
Finish = Callable[[GroupFit, float], Plan]


@dataclass(frozen=True)
class Resources:
    corpora: Sequence[Sequence[str]] = ()
    tables: CountTables | None = None
    aligned: Sequence[AlignedSentence] | None = None
    extended: Scorer | None = None  # The model to add domains to


def fitter(resources: Resources) -> Fitter:
    return Fitter("training by domain", partial(_plan, resources), options=("polish", "seeds"))


def cluster_plans(linear: LinearFit, counts: Sequence[int], name: str) -> list[Plan]:
    """One for each number of clusters that there are enough lists for."""
    counts = [k for k in counts if k * FEWEST_PER_CLUSTER <= len(linear.trainer.dataset)]
    groupings = by_clusters(linear, counts, ()) if counts else []
    return [
        replace(GroupFit(linear, grouping).plan(SEARCH_PRIOR), name=f"{name}, in {count} clusters")
        for count, grouping in zip(counts, groupings, strict=True)
    ]


def _plan(resources: Resources, linear: LinearFit) -> Plan:
    trainer, validation, settings = linear.trainer, linear.validation, linear.trainer.settings
    if resources.extended:
        return _extension(resources.extended, linear)
    counts = _cluster_counts(settings, len(trainer.dataset))
    groupings = by_clusters(linear, counts, resources.corpora) if counts else []
    one_vector = GroupFit(linear, by_labels(trainer.dataset))
    if settings.clusters and not counts:
        trainer.log.remarks.append("There is one cluster, and so one weight vector.")
    plan, fits = _grouped(linear, groupings or [one_vector.grouping], "domains")
    if counts and settings.clusters == "auto":
        fits[linear.plan] = one_vector, DEFAULT_PRIOR
        plan = choice(validation, (linear.plan, plan), first_with_any_support)

    def chosen(fold: Fold) -> tuple[GroupFit, float]:
        return next(fits[part] for _, part in plan.contents(fold) if part in fits)

    members = chosen(validation.final)[0].grouping(validation.final).members()
    if sizes := [f"{name} ({len(lists):,})" for name, lists in members.items() if name]:
        trainer.log.remarks.append(f"Domains: {listed(sizes)}.")
    elif counts:
        trainer.log.remarks.append(
            "Held-out lists support no clusters, so there is one weight vector."
        )
    if resources.tables:
        from rerank.training.fitters.domains.corpus_weights.fit import with_corpus_weights

        how = resources.tables, resources.aligned
        return Plan("corpus weights", lambda fold: with_corpus_weights(*chosen(fold), fold, *how))
    if settings.mixture and sizes:
        return Plan("mixture", lambda fold: _mixture(chosen(fold)[0], fold))
    return plan


def _cluster_counts(settings: Settings, size: int) -> list[int]:
    if settings.clusters == "auto":
        return [count for count in _AUTO_COUNTS if count * FEWEST_PER_CLUSTER <= size]
    count = int(settings.clusters or 1)
    if count > 1 and 2 * count > size:
        raise RerankError(f"clusters: {size} lists are too few for {count} clusters")
    return [count] if count > 1 else []


def _grouped(
    linear: LinearFit, groupings: Sequence[Grouping], name: str, base: np.ndarray | None = None
) -> tuple[Plan, dict[Plan, tuple[GroupFit, float]]]:
    """The first grouping that is supported, at its best prior; and what each part stands for."""
    validation = linear.validation
    priors = PRIORS if validation.is_held_out else (DEFAULT_PRIOR,)
    fits = [GroupFit(linear, grouping, base) for grouping in groupings]
    plans = {(fit, prior): fit.plan(prior) for prior in priors for fit in fits}
    if base is None:
        validation.run([linear.plan])
    validation.run(list(plans.values()))
    by_grouping = [
        choice(validation, [plans[fit, prior] for prior in priors], most_supported) for fit in fits
    ]
    parts = {plan: key for key, plan in plans.items()}
    return choice(validation, by_grouping, first_supported, name), parts


def _mixture(fit: GroupFit, fold: Fold) -> Scorer:
    from rerank.training.fitters.domains.mixture import fit_mixture

    trainer, partition = fit.linear.trainer, fit.grouping(fold)
    if not partition.names:
        return fit.linear.plan.fit(fold)
    dataset = fold.kept_of(trainer.dataset)
    groups, source = partition.groups[partition.members(fold.kept)[""]], inputs_of(dataset).source
    vectors, router = fit_mixture(
        dataset, fit.linear.base(fold), source or [], groups, partition.names, trainer.settings
    )
    domains = as_domains(trainer, vectors, replace(partition, router=router))
    return Mixture(**vars(domains))


def _extension(scorer: Scorer, linear: LinearFit) -> Plan:
    """`scorer`, with weights for the labels that it lacks."""
    if obstacle := scorer.export_obstacle():
        raise RerankError(f"extend needs plain weights, and {obstacle}")
    trainer, old = linear.trainer, Domains.of(scorer)
    if scorer.step:  # A new domain takes the global λ.
        from rerank.training.fitters.domains.corpus_weights.fit import with_features_of

        trainer = with_features_of(old.of_domain(""), trainer)
        linear = replace(linear, trainer=trainer)
    grouping = by_labels(trainer.dataset, known=old)
    partition = grouping(linear.validation.final)
    if not partition.names:
        raise RerankError("extend: the model already has every domain that is labelled")
    base = trainer.scaling.scaled(trainer.scaling.start_vector)
    plan, fits = _grouped(linear, [grouping], "", base)

    def make(fold: Fold) -> Scorer:
        fit, prior = next(fits[part] for _, part in plan.contents(fold) if part in fits)
        vectors = fit.vectors(fold, prior)[1:]
        weights = (trainer.scaling.weights(vector, 1.0)[0] for vector in vectors)
        new = dict(zip(partition.names, weights, strict=True))
        return replace(old, by_name=old.by_name | new, router=partition.router)

    return Plan("new domains", make)


def require_domain_inputs(settings: Settings, **given: bool) -> None:
    """`given` says which of `train`'s optional inputs there are."""
    grouped = given["domains"] or settings.clusters is not None
    clusters, mixture, extend = settings.clusters, settings.mixture, settings.extend
    source, counts, alignment = given["source"], given["counts"], given["alignment"]
    by_perplexity = counts and settings.corpus_weights == "perplexity"
    rules = {
        "give domains or clusters, not both": given["domains"] and clusters,
        "corpora are for clusters": given["corpora"] and not clusters,
        "a mixture needs domains or clusters": mixture and not grouped,
        "a mixture cannot have corpus weights, or extend a model": mixture and (counts or extend),
        "extend needs a start model and domains, and no counts": extend
        and (counts or not (given["init"] and given["domains"])),
        "corpus weights need the source": counts and not source,
        "corpus weights by perplexity need an alignment": by_perplexity and not alignment,
        "an alignment is for corpus weights, which need counts": alignment and not counts,
    }
    refuse(rules)


def require_source(settings: Settings, has_source: bool) -> None:
    """It may come with the lists."""
    rules = {
        "clusters need the source": settings.clusters,
        "a mixture needs the source": settings.mixture,
    }
    refuse({} if has_source else rules)
