"""Writing a store, in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from rerank.formats.arrays import arrays_of, bytes_of
from rerank.formats.outputs import write_text
from rerank.metrics.judged import Judged
from rerank.progress import progress
from rerank.settings import Common
from rerank.stores.sources import Source
from rerank.stores.store import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    SHARD_ARRAYS,
    TEXT_ARRAYS,
    Manifest,
    reference_folder,
    save_arrays,
    shard_folder,
    without_version,
)

SHARD_BYTES = 32 << 20


def write_store(
    folder: Path, shards: Iterable[Judged], sources: list[Source], settings: Common
) -> None:
    """The shards come in id order, and have one layout."""
    names: dict[str, int] = {}
    sizes = []
    folder.mkdir(exist_ok=True)
    with progress(settings, "storing", unit=" rows", unit_scale=True) as bar:
        for number, shard in enumerate(shards):
            lists = shard.lists
            indices = np.array([names.setdefault(n, len(names)) for n in lists.sparse.names], "i4")
            arrays = *arrays_of(lists), indices, shard.statistics
            save_arrays(shard_folder(folder, number), SHARD_ARRAYS, arrays)
            if "total" in lists.extras:
                save_arrays(shard_folder(folder, number), ["total"], [lists.extras["total"]])
            sizes.append((len(lists), lists.rows, len(lists.sparse.values)))
            bar.update(lists.rows)
    for number, own in enumerate(shard.references):
        save_arrays(reference_folder(folder, number), TEXT_ARRAYS, (own.offsets, own.data))
    count, keys = len(shard.references), lists.inputs.keys
    manifest = Manifest(
        FORMAT_VERSION,
        without_version(shard.signature),
        count,
        sources,
        dict(lists.layout),
        list(names),
        lists.absent_is_zero,
        None if keys is None else list(keys),
        sizes,
    )
    write_text(folder / MANIFEST_FILE, msgspec.json.encode(manifest).decode())


def cut(judged: Judged) -> Iterator[Judged]:
    """Lists that are in memory, as shards."""
    lists = judged.lists
    rows = np.linspace(0, lists.rows, bytes_of(lists) // SHARD_BYTES + 2)
    for start, stop in pairwise(np.unique(np.searchsorted(lists.offsets, rows))):
        yield judged.part(np.arange(start, stop))
