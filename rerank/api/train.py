"""`train`: from lists and references to a model."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from msgspec import structs

from rerank.data import Dataset, Lists
from rerank.domains.fit import extend_domains, fit_domains, require_domain_inputs
from rerank.errors import RerankError, option
from rerank.features.annotator import Annotator
from rerank.features.corpus_weights.recompute import CountTables
from rerank.formats.moses.alignments import aligned_sentences
from rerank.formats.moses.count_tables import CountFiles
from rerank.formats.moses.ini import MosesIni
from rerank.formats.outputs import FilePath
from rerank.formats.references import Lines, ReferencesLike, as_inputs, as_lines, name_of
from rerank.metrics import judge, metric_of
from rerank.runtime.processes import Group, joined_group
from rerank.runtime.threads import limited_to
from rerank.scorers import Model, ModelLike, as_trained, names_encoder
from rerank.settings import Settings, refuse_unused, settings_of
from rerank.storage.datasets import open_dataset
from rerank.storage.loading import ListsLike, Loader
from rerank.training.cascade import fit_cascade, shortlister_of
from rerank.training.fit import cross_validated, fit
from rerank.training.job import Job
from rerank.training.method import has_module, method_of
from rerank.training.networks import fit_scorer
from rerank.training.result import TrainResult
from rerank.training.trainer import Trainer
from rerank.training.voices import with_voices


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
        options: fields of `Settings` and of the method, such as `method="mira"`, which override
            `settings`. `scorer`, `loss`, `metric` and `feature` may be objects of your own.
    """
    given = None if init is None else Model.of(init)
    settings = as_trained(settings_of(Settings, settings, options), [given])
    signature, given = given and given.about.get("metric"), given and (given.plain or given)
    method, _ = method_of(settings)
    present = {"init": init, "source": source, "domains": domains, "corpora": corpora or None}
    present |= {"counts": counts, "alignment": alignment}
    require_domain_inputs(settings, **{name: value is not None for name, value in present.items()})
    _require_used(settings, given, validation, counts)
    annotator = Annotator.of(settings).including(given.added if given else ())
    annotator.checked(has_encoder := names_encoder(settings.scorer))
    segmented = counts is not None or bool(settings.extend and given and given.corpus)
    by_domain = domains is not None or settings.clusters is not None or segmented
    shortlister = shortlister_of(annotator, settings, by_domain)
    loader = Loader(nbest, settings, as_inputs(source, domains), annotator, segmented)
    metric = metric_of(settings, loader.store.manifest.metric if loader.store else signature or "")
    needs = {  # What cannot work on the lists part by part
        f"the method {settings.method}": not method.takes_shards,
        "training by domain": by_domain,
        "a module": has_module(settings) and not has_encoder,
        "a cascade": shortlister,
        "polish": settings.polish,
        "cross_validate": settings.cross_validate,
    }
    if (need := next((name for name in needs if needs[name]), None)) and distributed:
        raise RerankError(f"{need} needs all the lists in one process, so it cannot be distributed")
    with ExitStack() as stack:
        group = stack.enter_context(joined_group(settings.device)) if distributed else Group()
        stack.enter_context(limited_to(settings.threads))
        with ThreadPoolExecutor(1) as background:
            if method.needs_torch(settings):  # That takes as long as reading, so they overlap.
                background.submit(import_module, "rerank.training.gradient")
            # Older domains and other features leave no decoder's weights to fall back on.
            shrink = settings.shrink and not (settings.extend or segmented)
            how = structs.replace(settings, quiet=settings.quiet or group.rank > 0, shrink=shrink)
            whole = bool(need) or has_encoder  # Processes then divide the encoder's batches.
            dataset = stack.enter_context(
                open_dataset(loader, references, metric, how, group, whole=whole)
            )
            if settings.voices:
                dataset, annotator = with_voices(dataset, annotator, method.trains_sparse)
            loader = replace(loader, annotator=annotator)
            held = _validation(validation, dataset.head, loader, by_domain) if validation else None
        fit_model: Callable[[Trainer], Model] = partial(
            fit_scorer, job=stack.enter_context(Job(group))
        )
        if shortlister:
            fit_model = partial(fit_cascade, shortlister=shortlister)
        elif settings.extend and given:
            fit_model = partial(extend_domains, model=given)
        elif by_domain:
            fit_model = partial(fit_domains, **_resources(dataset.head, corpora, counts, alignment))
        untrained = deepcopy(settings.scorer) if settings.cross_validate else None
        result = replace(fit(dataset, held, given, how, fit_model), settings=settings)
        if not settings.cross_validate:
            return result

        def fit_fold(kept: Dataset) -> TrainResult:
            quietly = structs.replace(
                how, quiet=True, check_references=False, scorer=deepcopy(untrained)
            )
            return fit(kept, held, given, quietly, fit_model)

        return replace(result, estimate=cross_validated(dataset, result.start, fit_fold, settings))


def _require_used(
    settings: Settings, given: Model | None, validation: object, counts: object
) -> None:
    if validation and settings.held_out:
        raise RerankError("give validation lists or a held-out share, not both")
    if settings.extend and given and hasattr(given.scorer, "module"):
        raise RerankError("a network takes no domains")
    uses = {
        "hidden": (option("scorer", "mlp"), settings.scorer == "mlp"),
        "polish": ("linear scorers", settings.scorer == "linear"),
        "seeds": ("the linear scorer and the MLP", not has_module(settings)),
        "patience": ("validation lists", validation or settings.held_out or has_module(settings)),
        "corpus_weights": (option("counts"), counts),
    }
    refuse_unused(settings, uses)


def _validation(given: tuple, training: Lists, loader: Loader, by_domain: bool) -> Lists:
    valid = Validation(*given)
    if by_domain and valid.source is None and valid.domains is None:
        raise RerankError("with domains, validation lists need their source or labels too")
    files = {"scores": valid.scores, "gains": valid.gains, "groups": None}
    annotator = loader.annotator and loader.annotator.including(
        [*training.layout, *training.sparse.names]
    )
    settings, inputs = (
        settings_of(Settings, loader.settings, files),
        as_inputs(valid.source, valid.domains),
    )
    lists = Loader(valid.nbest, settings, inputs, annotator, loader.verbatim).read()
    return judge(lists, valid.references, training.metric)


def _resources(
    lists: Lists, corpora: Sequence[Lines], counts: FilePath | None, alignment: Lines | None
) -> dict[str, Any]:
    tables, aligned = CountTables(CountFiles.of(MosesIni.read(counts))) if counts else None, None
    if alignment is not None and lists.inputs.references:
        source, target = lists.inputs.source or [], lists.inputs.references[0].strings()
        aligned = aligned_sentences(
            source, target, as_lines(alignment), name_of(alignment, "alignment")
        )
    texts = list(map(as_lines, corpora))
    if len(texts) == 1 or not all(texts):
        raise RerankError("corpora: cross-entropies need two or more, and none may be empty")
    return {"corpora": texts, "tables": tables, "aligned": aligned}
