"""Where training gets its lists: from memory, or in parts from a store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from shutil import disk_usage
from tempfile import TemporaryDirectory, gettempdir

import numpy as np

from rerank.api.inputs import (
    ListsLike,
    ReferencesLike,
    as_references,
    judge,
    read_annotated,
    several,
    store_among,
    with_sentences,
)
from rerank.api.storing import Conversion
from rerank.errors import RerankError, listed
from rerank.features.annotator import Annotator
from rerank.features.recipe import NEED_SOURCE, added_labels, recipe_of
from rerank.formats.arrays import bytes_of
from rerank.formats.files import uncompressed_name
from rerank.lists import Lists
from rerank.metrics import Metric
from rerank.metrics.judged import Judged
from rerank.parts import Parts
from rerank.sentences import Sentences
from rerank.settings import Settings
from rerank.stores.sources import digest
from rerank.stores.store import Store, outdated
from rerank.team import Team, neighbours

BATCH_METHODS = ("expected-gain", "likelihood", "pro")
_LARGE_BYTES = 1e9  # Of text. Larger lists go through a temporary store.
_COMPRESSION = 7
_USUAL_MEMORY = 4e9


def need_for_all_lists(settings: Settings, by_domain: bool) -> str | None:
    """What, if anything, cannot work on the lists part by part."""
    needs = {
        f"the method {settings.method}": settings.method not in BATCH_METHODS,
        "training by domain": by_domain or settings.clusters,
        "polish": settings.polish,
        "cross_validate": settings.cross_validate,
    }
    return next((name for name, present in needs.items() if present), None)


@contextmanager
def training_lists(
    nbest: ListsLike,
    references: ReferencesLike | None,
    inputs: Sentences,
    annotator: Annotator,
    settings: Settings,
    team: Team,
    metric: Metric,
    *,
    whole: bool,
    verbatim: bool,
) -> Iterator[Parts[Judged]]:
    """The judged lists; with `whole`, as one part in memory."""
    paths = [] if isinstance(nbest, Lists) else several(nbest, "n-best file")
    if folder := store_among(nbest):
        if verbatim or settings.scores or settings.gains:
            raise RerankError("a store cannot be joined by scores, gains or counts")
        store = Store.open(folder, settings)
        _require_fit(store, references, inputs, annotator, settings)
        if whole:
            judged = store.whole()
            yield Parts.whole(replace(judged, lists=with_sentences(judged.lists, inputs)))
        else:
            yield store.parts(team, _memory(settings))
    elif whole or (team.size == 1 and not _is_large(nbest, paths, settings)):
        lists = read_annotated(nbest, inputs, annotator, settings, verbatim=verbatim)
        yield Parts.whole(judge(lists, references, metric))
    else:
        if team.size > 1 and not all(Path(path).is_file() for path in paths):
            raise RerankError("every process reads the lists, so they must be files that exist")
        with TemporaryDirectory(prefix="rerank-") as scratch:
            folder = Path(scratch, "store")
            Conversion(nbest, references, inputs, annotator, settings, metric).write(
                folder, [], team
            )
            store = Store.open(folder)
            yield store.parts(team, _memory(settings), divided=True)


def _require_fit(
    store: Store,
    references: ReferencesLike | None,
    inputs: Sentences,
    annotator: Annotator,
    settings: Settings,
) -> None:
    manifest = store.manifest
    if settings.format or settings.candidates or settings.groups:
        raise RerankError("a store has been read already, so it takes no format or sizes of lists")
    files = [settings.run, settings.qrels, *annotator.files]
    if inputs.source is not None and Path(inputs.source_file).is_file():
        added = added_labels([*manifest.layout, *manifest.names])
        files += [inputs.source_file] * any(recipe_of(own).kind in NEED_SOURCE for own in added)
    for path in filter(None, files):
        if not Path(path).is_file() or digest(Path(path)) not in {
            s.sha256 for s in manifest.sources
        }:
            raise outdated(store.folder, f"it was not made from {path}")
    if missing := annotator.recipes.keys() - added_labels([*manifest.layout, *manifest.names]):
        raise outdated(store.folder, f"it lacks {listed(sorted(missing))}")
    if references:
        count = len(store.references[0]) if store.references else 0
        given, name = as_references(references, count, manifest.keys)
        pairs = zip(given, store.references, strict=False)
        if len(given) != manifest.references or not all(
            np.array_equal(ours.data, theirs.data) for ours, theirs in pairs
        ):
            raise outdated(store.folder, f"it was made with other references than {name}")


def _is_large(nbest: ListsLike, paths: list, settings: Settings) -> bool:
    files = [path for path in map(Path, paths) if path.is_file()]
    size = sum(
        file.stat().st_size * (1 if uncompressed_name(file) == file.name else _COMPRESSION)
        for file in files
    )
    size = bytes_of(nbest) if isinstance(nbest, Lists) else size
    # A store is about as large as the text. Without room for one, memory is the only chance.
    return min(_LARGE_BYTES, _host_memory(settings) / 2) < size < disk_usage(gettempdir()).free / 2


def _host_memory(settings: Settings) -> float:
    if settings.memory is not None:
        return settings.memory * 1e9
    if not hasattr(os, "sysconf"):  # Windows
        return _USUAL_MEMORY
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2 / neighbours()


def _memory(settings: Settings) -> float:
    from rerank.devices import free_memory

    return min(_host_memory(settings), free_memory(settings))
