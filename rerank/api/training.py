"""`train`: from lists and references to a model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from rerank.api.estimating import as_exported, cross_validated
from rerank.api.inputs import (
    Lines,
    ListsLike,
    ModelLike,
    ReferencesLike,
    as_lines,
    as_model,
    as_sentences,
    as_settings,
    judge,
    name_of,
    read_lists,
    with_sentences,
)
from rerank.api.preparing import (
    hold_out,
    require_domain_inputs,
    require_signal,
    require_support,
    with_start,
)
from rerank.api.result import TrainResult
from rerank.domains.training import DomainTrainer, Resources
from rerank.errors import RerankError
from rerank.evaluation.scores import Evaluation
from rerank.features.corpus_weights import CountTables
from rerank.formats.alignments import aligned_sentences
from rerank.formats.count_tables import CountFiles
from rerank.formats.files import FilePath
from rerank.formats.moses_ini import MosesIni
from rerank.metrics import TextMetric, metric_of
from rerank.metrics.judged import Judged
from rerank.metrics.mismatch import require_matching_references
from rerank.parallel import limited_to
from rerank.scorers.model import Model
from rerank.settings import Settings
from rerank.training.distil import distilled
from rerank.training.fit import Trainer
from rerank.training.methods import method_named
from rerank.training.problem import Problem
from rerank.training.scaling import Scaling
from rerank.version import __version__


class Validation(NamedTuple):
    """Lists to stop early by, with their own of any files that go with the training lists."""

    nbest: ListsLike
    references: ReferencesLike | None = None
    source: Lines | None = None
    domains: Lines | None = None
    scores: Sequence[FilePath] = ()
    gains: FilePath | None = None


def train(
    nbest: ListsLike,
    references: ReferencesLike | None = None,
    *,
    init: ModelLike | None = None,
    validation: Validation | tuple[ListsLike, ReferencesLike] | None = None,
    source: Lines | None = None,
    domains: Lines | None = None,
    corpora: Sequence[Lines] = (),
    counts: FilePath | None = None,
    alignment: Lines | None = None,
    settings: Settings | None = None,
    **options: Any,
) -> TrainResult:
    """Fit a scorer, so that the rows that it ranks first score well.

    Args:
        nbest: `Lists`, or n-best files to pool.
        references: a file, or for each reference a file or a list of lines.
        init: start weights: a moses.ini, a weights file, a model or a dictionary.
        validation: other lists and their references, to stop early by.
        source: the decoder's input, for `clusters`, a router or corpus weights.
        domains: a label for each input; each label gets its own weights.
        corpora: source text of each component corpus, to cluster by cross-entropies.
        counts: a moses.ini with count tables, to fit corpus weights.
        alignment: word links between the source and the first reference.
        options: fields of `Settings`, such as `method="mira"`. They override `settings`.
    """
    settings = as_settings(Settings, settings, options)
    if validation and settings.held_out:
        raise RerankError("give validation lists or a held-out share, not both")
    inputs = {
        "init": init,
        "source": source,
        "domains": domains,
        "corpora": corpora or None,
        "counts": counts,
        "alignment": alignment,
    }
    require_domain_inputs(settings, **{name: value is not None for name, value in inputs.items()})
    given, metric = None if init is None else as_model(init), metric_of(settings)
    if settings.extend and given and given.network:
        raise RerankError("an MLP takes no domains")
    segmented = counts is not None or bool(settings.extend and given and given.corpus)
    with limited_to(settings.threads), ThreadPoolExecutor(1) as background:
        # Importing torch takes as long as reading the lists, so the two overlap.
        background.submit(method_named, settings.method)
        lists = with_sentences(
            read_lists(nbest, settings=settings, verbatim=segmented), as_sentences(source, domains)
        )
        judged, held = judge(lists, references, metric), None
        if validation:
            valid = Validation(*validation)
            lists = with_sentences(
                read_lists(
                    valid.nbest,
                    settings=settings,
                    verbatim=segmented,
                    scores=valid.scores,
                    gains=valid.gains,
                    groups=None,
                ),
                as_sentences(valid.source, valid.domains),
            )
            held = judge(lists, valid.references, metric)
        for own in filter(None, (judged, held) if settings.check_references else ()):
            require_matching_references(own)
        resources = _resources(judged, corpora, counts, alignment)
        result = fit_lists(judged, given, settings, held, resources)
        if not settings.cross_validate:
            return result

        def fit(part: np.ndarray) -> Model:
            quietly = structs.replace(settings, quiet=True)
            return fit_lists(
                judged.select(part),
                given,
                quietly,
                held,
                resources.of_sentences(judged.lists.ids[part]),
            ).model

        return replace(result, estimate=cross_validated(judged, Model(result.start), fit, settings))


def fit_lists(
    judged: Judged,
    given: Model | None,
    settings: Settings,
    validation: Judged | None = None,
    resources: Resources | None = None,
) -> TrainResult:
    """`train`, once the lists are judged."""
    lists, start = with_start(judged.lists, given.linear_weights() if given else None)
    judged, resources = replace(judged, lists=lists), resources or Resources()
    sets = {"training": judged}
    if validation:
        sets["validation"] = replace(
            validation, lists=validation.lists.in_layout(lists.layout, "the training lists")
        )
    elif settings.held_out:
        kept, held = hold_out(len(lists), settings)
        sets = {"training": judged.select(kept), "validation": judged.select(held)}
        resources = resources.of_sentences(lists.ids[kept])
    scaling = Scaling.of(sets["training"].lists, start)
    problems = {name: Problem.of(own, scaling) for name, own in sets.items()}
    require_signal(problems["training"], scaling)
    method = method_named(settings.method)
    require_support(method, scaling, settings)
    trainer = Trainer(method, problems["training"], problems.get("validation"), scaling, settings)
    return _fit(trainer, sets, given, resources)


def _resources(
    judged: Judged, corpora: Sequence[Lines], counts: FilePath | None, alignment: Lines | None
) -> Resources:
    tables = CountTables(CountFiles.of(MosesIni.read(counts))) if counts else None
    aligned = None
    if alignment is not None and judged.references:
        source, target = judged.lists.inputs.source or [], judged.references[0].strings()
        aligned = aligned_sentences(
            source, target, as_lines(alignment), name_of(alignment, "alignment")
        )
    texts = [as_lines(corpus) for corpus in corpora]
    if len(texts) == 1 or not all(texts):
        raise RerankError("corpora: cross-entropies need two or more, and none may be empty")
    return Resources(texts, tables, aligned)


def _fit(
    trainer: Trainer, sets: dict[str, Judged], given: Model | None, resources: Resources
) -> TrainResult:
    scaling, settings = trainer.scaling, trainer.settings
    start, by_domain = Model(scaling.start), DomainTrainer(trainer, resources)
    if settings.extend and given:
        start, model = by_domain.extend(given)
    elif settings.clusters or by_domain.inputs.labels or resources.tables:
        model = by_domain.fit()
        # Should training fail, the start weights must still accept the same labels.
        start = replace(
            start,
            domains=replace(
                model.domains, weights=dict.fromkeys(model.domains.weights, scaling.start)
            ),
        )
    else:
        step = trainer.fit(scaling.scaled(scaling.start_vector))
        model = Model(*scaling.weights(step.weights), step.network)
        if step.network:
            model = replace(
                model, distilled=scaling.weights(distilled(trainer.problem, step, settings))[0]
            )

    def evaluate(judged: Judged, **models: Model) -> Evaluation:
        return Evaluation.of(judged, {name: m.scores(judged.lists) for name, m in models.items()})

    # The verdict comes from the finished model on the original features, as `apply` would run it.
    scores = {name: evaluate(judged, start=start, trained=model) for name, judged in sets.items()}
    selector = list(sets)[-1]
    name, signature = scores[selector].metric, scores[selector].signature
    before, after = (scores[selector][system].score for system in ("start", "trained"))
    about: dict[str, Any] = {"rerank": __version__, "method": settings.method, "metric": signature}
    metric = sets[selector].metric
    gain = metric.sign * (after - before)
    if gain <= 0:
        model = start
        verdict = (
            f"Training did NOT improve {name} on the {selector} lists "
            f"({before:.{metric.digits}f} at the start, {after:.{metric.digits}f} after), "
            "so the model holds the start weights."
        )
    else:
        way = "rose" if metric.sign > 0 else "fell"
        verdict = f"{name} on the {selector} lists {way} by {gain:.{metric.digits}f}."
    if model.distilled:
        score = evaluate(sets[selector], linear=Model(model.distilled))["linear"].score
        about["distilled"] = {"score": score, "mlp_score": after, "signature": signature}
    elif gain > 0:
        score = evaluate(sets[selector], exported=as_exported(model))["exported"].score
        about["exported"] = {
            "score": score,
            "model_score": after,
            "gain": gain,
            "lost": metric.sign * (after - score),
        }
    remarks = [*_remarks(trainer, model, sets["training"]), *by_domain.remarks, verdict]
    return TrainResult(
        replace(model, about=about),
        scaling.start,
        scores,
        gain > 0,
        trainer.history,
        remarks,
        settings,
    )


def _remarks(trainer: Trainer, model: Model, judged: Judged) -> list[str]:
    settings, name, remarks = trainer.settings, judged.metric.name, []
    if settings.method == "perceptron" and isinstance(judged.metric, TextMetric):
        reachable = np.logical_or.reduceat(judged.is_reference, judged.lists.offsets[:-1])
        remarks.append(f"References reachable: {reachable.sum():,} of {len(reachable):,}.")
    for phase, choice in trainer.choices.items():
        remarks.append(
            f"Cross-validation ({phase}) chose penalty {choice.penalty:g}; "
            f"held-out {name} {judged.metric.text(choice.score)}."
        )
    if trainer.seed_scores:
        own, text = np.array(trainer.seed_scores), judged.metric.text
        spread = f"{text(own.mean())} ± {own.std(ddof=1):.{judged.metric.digits}f}"
        spread += f", from {text(own.min())} to {text(own.max())}"
        remarks.append(f"The model averages {len(own)} seeds, whose {name} was {spread}.")
    if settings.scorer == "mlp" and not model.network:
        remarks.append("The MLP did not beat the linear scorer, so the model is linear.")
    return remarks
