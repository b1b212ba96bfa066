"""`store`: convert lists once, so that training opens them at once."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np

from rerank.api.inputs import (
    Lines,
    ListsLike,
    NamedLines,
    ReferencesLike,
    as_sentences,
    judge,
    read_annotated,
    read_references,
    references_for,
    require_lines,
    several,
    store_among,
    with_annotator,
    with_sentences,
)
from rerank.api.options import require_used
from rerank.errors import RerankError
from rerank.features.annotator import Annotator
from rerank.formats.merging import OutOfOrder, merged_blocks
from rerank.formats.outputs import LOCK_FILE, FilePath, claimed, protecting_inputs, updating
from rerank.formats.reading import are_streamed
from rerank.formats.svmlight import sizes_file
from rerank.lists import Lists, pool
from rerank.metrics import Metric, TextMetric, metric_of
from rerank.metrics.judged import Judged
from rerank.parallel import limited_to, thread_count, threaded_map
from rerank.sentences import Sentences
from rerank.settings import MetricSettings, split_name
from rerank.stores import writing
from rerank.stores.sources import Source
from rerank.stores.store import MANIFEST_FILE, Store, store_files
from rerank.team import Team
from rerank.texts import Texts

_MOST_WORKERS = 4  # Each holds a few shards.


@protecting_inputs()
def store(
    nbest: ListsLike,
    references: ReferencesLike | None = None,
    *,
    out: FilePath,
    source: Lines | None = None,
    overwrite: bool = False,
    settings: MetricSettings | None = None,
    **options: Any,
) -> Store:
    """Pool, annotate and judge lists into the folder `out`, which `train` takes in their place.

    `options` are fields of `MetricSettings`.
    """
    settings, annotator = with_annotator(MetricSettings, settings, options)
    require_used(settings, annotator)
    with limited_to(settings.threads), claimed(out) as folder:
        ours = store_files(folder)
        if not ours and any(path.name != LOCK_FILE for path in folder.iterdir()):
            raise RerankError(f"{out} holds something other than a store; choose another folder")
        if ours and not overwrite:
            raise RerankError(f"{out} already holds a store; choose another folder, or --overwrite")
        sources = list(map(Source.of, _files(nbest, references, source, annotator, settings)))
        inputs = as_sentences(source, None)
        with updating(folder, ours, last=MANIFEST_FILE) as draft:
            Conversion(nbest, references, inputs, annotator, settings, metric_of(settings)).write(
                draft, sources, Team()
            )
    return Store.open(out)


@dataclass(frozen=True)
class Conversion:
    nbest: ListsLike
    references: ReferencesLike | None
    inputs: Sentences
    annotator: Annotator
    settings: MetricSettings
    metric: Metric

    def write(self, folder: Path, sources: list[Source], team: Team) -> None:
        """Keep only this process's share of each shard."""
        metric = self.metric
        references = read_references(self.references) if self.references else []
        of_text = all(isinstance(part, TextMetric) for _, part, _ in metric.terms())
        if (
            references
            and of_text
            and not (isinstance(self.nbest, Lists) or store_among(self.nbest))
        ):
            paths = several(self.nbest, "n-best file")
            if are_streamed(paths, self.settings):
                try:
                    shards = self._streamed(paths, references, team)
                    return writing.write_store(folder, shards, sources, self.settings)
                except OutOfOrder:
                    if not all(Path(path).is_file() for path in paths):  # A pipe is read once.
                        raise
                    rmtree(folder)
        lists = read_annotated(self.nbest, self.inputs, self.annotator, self.settings)
        whole = writing.cut(judge(lists, references, metric))
        shares = (shard.part(team.share(len(shard.lists))) for shard in whole)
        return writing.write_store(folder, shares, sources, self.settings)

    def _streamed(
        self, paths: list[FilePath], references: list[NamedLines], team: Team
    ) -> Iterator[Judged]:
        # Until the last id is known, blank lines at the end may or may not be references.
        count = max(map(len, references))
        texts = [Texts.of([*own, *[""] * (count - len(own))]) for own in references]
        metric, ids, layouts = self.metric.fitted(texts), [], []

        def annotated() -> Iterator[tuple[list[Lists], list[Lists]]]:
            for blocks in merged_blocks(paths, self.settings, writing.SHARD_BYTES):
                ids.append(np.unique(np.concatenate([block.ids for block in blocks])))
                if ids[-1][-1] >= count:
                    cause = f"has {count} lines, but the lists' ids reach {ids[-1][-1]}"
                    raise RerankError(f"{references[0].name} {cause}")
                known = (with_sentences(block, self.inputs, whole=False) for block in blocks)
                extended = list(map(self.annotator, known))
                layouts.append(extended[0].layout)
                yield blocks, extended

        def judged(pair: tuple[list[Lists], list[Lists]]) -> Judged:
            lists = pool(pair[1], list(map(Lists.row_hashes, pair[0])))
            lists = lists.in_layout(layouts[0], "the first lists")
            if team.size > 1:
                lists = lists.select(team.share(len(lists)))
            return Judged.of(lists, texts, metric)

        yield from threaded_map(judged, annotated(), min(thread_count(), _MOST_WORKERS))
        require_lines(int(ids[-1][-1]), self.inputs)
        texts[:] = references_for(np.concatenate(ids), references)


def _files(
    nbest: ListsLike,
    references: ReferencesLike | None,
    source: Lines | None,
    annotator: Annotator,
    settings: MetricSettings,
) -> list[FilePath]:
    """Every regular file that the store's contents depend on."""
    lists = [] if isinstance(nbest, Lists) else several(nbest, "n-best file")
    given = [
        *lists,
        *(several(references, "reference") if references else ()),
        *(split_name(own)[1] for own in settings.scores),
        *([settings.groups] if settings.groups else map(sizes_file, filter(os.path.isfile, lists))),
        *annotator.files,
        *(source, settings.gains, settings.run, settings.qrels),
    ]
    return [own for own in given if isinstance(own, str | os.PathLike) and os.path.isfile(own)]  # noqa: PTH113
