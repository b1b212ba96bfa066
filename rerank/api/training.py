"""`train`: from lists and references to a model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from rerank.api.estimating import cross_validated
from rerank.api.fitting import fit_lists
from rerank.api.inputs import (
    Lines,
    ListsLike,
    ModelLike,
    ReferencesLike,
    as_lines,
    as_model,
    as_sentences,
    as_settings,
    as_trained,
    judge,
    name_of,
    read_annotated,
    store_among,
    with_annotator,
)
from rerank.api.options import refuse_unused, require_used
from rerank.api.preparing import (
    require_domain_inputs,
)
from rerank.api.result import TrainResult
from rerank.api.sourcing import need_for_all_lists, training_lists
from rerank.domains.training import Resources
from rerank.errors import RerankError
from rerank.evaluation.survey import Survey
from rerank.features.annotator import Annotator
from rerank.features.corpus_weights import CountTables
from rerank.formats.alignments import aligned_sentences
from rerank.formats.count_tables import CountFiles
from rerank.formats.moses_ini import MosesIni
from rerank.formats.outputs import FilePath
from rerank.metrics import metric_of
from rerank.metrics.judged import Judged
from rerank.metrics.mismatch import require_matching_references
from rerank.parallel import limited_to
from rerank.scorers.model import Model
from rerank.settings import Settings
from rerank.stores.store import Store
from rerank.team import Team, joined_team
from rerank.training.methods import method_named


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
    distributed: bool = False,
    settings: Settings | None = None,
    **options: Any,
) -> TrainResult:
    """Fit a scorer, so that the rows that it ranks first score well.

    Args:
        nbest: `Lists`, n-best files to pool, or the folder of a `store`.
        references: a file, or for each reference a file or a list of lines.
        init: start weights: a moses.ini, a weights file, a model or a dictionary.
        validation: other lists and their references, to stop early by.
        source: the decoder's input, for `clusters`, a router or corpus weights.
        domains: a label for each input; each label gets its own weights.
        corpora: source text of each component corpus, to cluster by cross-entropies.
        counts: a moses.ini with count tables, to fit corpus weights.
        alignment: word links between the source and the first reference.
        distributed: share the work with the other processes that torchrun started. All must make
            this call, and all get the result.
        options: fields of `Settings`, such as `method="mira"`. They override `settings`.
    """
    settings, annotator = with_annotator(Settings, settings, options)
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
    given = None if init is None else as_model(init)
    if given and given.plain:
        given = replace(given.plain, about=given.about, remove=given.remove)
    settings, annotator = as_trained(settings, annotator, filter(None, [given]))
    signature = given.about.get("metric", "") if given else ""
    metric = (
        Store.open(folder, settings).metric
        if (folder := store_among(nbest))
        else metric_of(settings, signature)
    )
    if settings.extend and given and given.network:
        raise RerankError("an MLP takes no domains")
    annotator = annotator.including(given.added if given else ())
    require_used(settings, annotator, metric)
    uses = {
        "hidden": ("--scorer mlp", settings.scorer == "mlp"),
        "patience": ("validation lists or --held-out", validation or settings.held_out),
        "corpus_weights": ("--counts", counts),
    }
    refuse_unused(settings, uses)
    segmented = counts is not None or bool(settings.extend and given and given.corpus)
    need = need_for_all_lists(settings, domains is not None or segmented)
    if distributed and need:
        raise RerankError(f"{need} needs all the lists in one process, so it cannot be distributed")
    with ExitStack() as stack:
        team = stack.enter_context(joined_team()) if distributed else Team()
        stack.enter_context(limited_to(settings.threads))
        # Importing torch takes as long as reading the lists, so the two overlap.
        stack.enter_context(ThreadPoolExecutor(1)).submit(method_named, settings.method)
        own = structs.replace(settings, quiet=True) if team.rank else settings
        reading = nbest, references, as_sentences(source, domains), annotator, own, team, metric
        parts = stack.enter_context(training_lists(*reading, whole=bool(need), verbatim=segmented))
        survey, judged, held = Survey.of(parts), parts.any(), None
        if validation:
            grouped = bool(domains is not None or settings.clusters)
            held = _judged(Validation(*validation), judged, annotator, settings, grouped, segmented)
        for checked in filter(None, (survey.best, held) if settings.check_references else ()):
            require_matching_references(checked)
        resources = _resources(judged, corpora, counts, alignment)
        result = fit_lists(survey, given, own, held, resources)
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


def _judged(
    valid: Validation,
    training: Judged,
    annotator: Annotator,
    settings: Settings,
    grouped: bool,
    verbatim: bool,
) -> Judged:
    if grouped and valid.source is None and valid.domains is None:
        raise RerankError("with domains, validation lists need their source or labels too")
    files = {"scores": valid.scores, "gains": valid.gains, "groups": None}
    lists = read_annotated(
        valid.nbest,
        as_sentences(valid.source, valid.domains),
        annotator.including([*training.lists.layout, *training.lists.sparse.names]),
        as_settings(Settings, settings, files),
        verbatim=verbatim,
    )
    return judge(lists, valid.references, training.metric)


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
