"""A store: `store.json`, the references, and a folder of NumPy arrays for each shard."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from rerank.errors import RerankError, listed
from rerank.formats.arrays import ARRAY_NAMES, lists_of
from rerank.formats.files import FilePath, read_text
from rerank.lists import Lists, concatenate
from rerank.metrics import Metric, References
from rerank.metrics.judged import Judged
from rerank.parts import Parts, Slot
from rerank.sentences import Sentences
from rerank.stores.sources import Source
from rerank.team import Team
from rerank.texts import Texts

FORMAT_VERSION = 1
MANIFEST_FILE = "store.json"
SHARD_ARRAYS = (*ARRAY_NAMES, "sparse-names", "statistics")
TEXT_ARRAYS = ("offsets", "text")


class _Version(msgspec.Struct):
    format_version: int


class Manifest(msgspec.Struct):
    format_version: int
    metric: str  # Its signature, without rerank's version
    references: int
    sources: list[Source]
    layout: dict[str, int]
    names: list[str]  # Of sparse features. A shard's `sparse-names` are indices into them.
    absent_is_zero: bool
    keys: list[str] | None
    shards: list[tuple[int, int, int]]  # Each one's lists, rows and sparse entries


@dataclass(frozen=True)
class Store:
    folder: Path
    manifest: Manifest
    metric: Metric
    references: References

    @classmethod
    def open(cls, folder: FilePath, metric: Metric) -> "Store":
        """Refuses a store that was made for another metric, or from files that have changed."""
        manifest = _manifest(folder)
        if (wanted := metric_key(metric, manifest.references)) != manifest.metric:
            raise outdated(folder, f"it holds {manifest.metric}, not {wanted}")
        places = (reference_folder(Path(folder), own) for own in range(manifest.references))
        references = [Texts(*_mapped(place, TEXT_ARRAYS)) for place in places]
        return cls(Path(folder), manifest, metric, references)

    def __repr__(self) -> str:
        lists, rows, _ = np.sum(self.manifest.shards, axis=0)
        return f"{lists:,} lists with {rows:,} distinct rows, in {self.folder}"

    def shard(self, number: int) -> Judged:
        lists = _shard_lists(self.folder, self.manifest, number)
        [statistics] = _mapped(shard_folder(self.folder, number), ["statistics"])
        return Judged(lists, self.references, self.metric, statistics)

    def whole(self) -> Judged:
        shards = list(map(self.shard, range(len(self.manifest.shards))))
        statistics = np.concatenate([shard.statistics for shard in shards])
        lists = concatenate([shard.lists for shard in shards])
        return Judged(lists, self.references, self.metric, statistics)

    def parts(self, team: Team, memory: float, *, divided: bool = False) -> Parts[Judged]:
        """This process's share of each shard, unless the store is `divided` and holds only that.
        As many are resident as training can keep in `memory` bytes."""
        among = Team() if divided else team

        def share(number: int) -> Judged:
            shard = self.shard(number)
            return shard if among.size == 1 else shard.part(among.share(len(shard.lists)))

        # Training holds scaled float32 rows, a padded copy, and a copy for cross-validation.
        _, rows, entries = np.transpose(self.manifest.shards) / among.size
        columns = sum(self.manifest.layout.values()) + self.metric.width
        fits = np.cumsum(rows * (3 * 4 * columns + 64) + entries * 56) <= memory
        slots = [
            Slot(partial(share, number), resident, number * team.size + team.rank)
            for number, resident in enumerate(fits.tolist())
        ]
        parts = Parts.of(slots, team)
        if not all(team.gather(bool(parts.slots))):
            raise RerankError(f"{len(parts)} lists are too few for {team.size} processes")
        return parts


def stored_lists(folder: FilePath) -> Lists:
    """All of a store's lists, in memory and without their statistics."""
    manifest = _manifest(folder)
    numbers = range(len(manifest.shards))
    return concatenate([_shard_lists(Path(folder), manifest, number) for number in numbers])


def _manifest(folder: FilePath) -> Manifest:
    text = read_text(Path(folder, MANIFEST_FILE))
    try:
        version = msgspec.json.decode(text, type=_Version).format_version
        if version != FORMAT_VERSION:
            raise RerankError(f"{folder} is a store of format {version}; upgrade rerank")
        manifest = msgspec.json.decode(text, type=Manifest)
    except msgspec.DecodeError as error:
        raise _damaged(folder, error) from None
    if changed := [source.path for source in manifest.sources if source.has_changed()]:
        raise outdated(folder, f"{listed(changed)} changed after it was made")
    return manifest


def _shard_lists(folder: Path, manifest: Manifest, number: int) -> Lists:
    *arrays, names = _mapped(shard_folder(folder, number), SHARD_ARRAYS[:-1])
    lists = lists_of(arrays, manifest.layout, manifest.names)
    return replace(
        lists,
        sparse=replace(lists.sparse, columns=names[lists.sparse.columns]),
        inputs=Sentences(keys=manifest.keys),
        absent_is_zero=manifest.absent_is_zero,
    )


def is_store(path: object) -> bool:
    return isinstance(path, str | Path) and Path(path, MANIFEST_FILE).is_file()


def metric_key(metric: Metric, references: int) -> str:
    return metric.signature(references).rpartition("|")[0]


def shard_folder(store: Path, number: int) -> Path:
    return store / f"shard-{number:05}"


def reference_folder(store: Path, number: int) -> Path:
    return store / f"reference-{number}"


def outdated(folder: FilePath, cause: str) -> RerankError:
    return RerankError(f"the store {folder} does not fit: {cause}; run rerank store again")


def _damaged(folder: FilePath, error: Exception) -> RerankError:
    return RerankError(f"{folder} is damaged ({error}); run rerank store again")


def save_arrays(folder: Path, names: Sequence[str], arrays: Iterable[np.ndarray]) -> None:
    folder.mkdir(exist_ok=True)
    for name, array in zip(names, arrays, strict=True):
        np.save(folder / f"{name}.npy", array)


def _mapped(folder: Path, names: Sequence[str]) -> list[np.ndarray]:
    try:  # Copy on write, since Numba would compile every kernel again for read-only arrays.
        return [np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c")) for name in names]
    except (ValueError, EOFError, FileNotFoundError) as error:
        raise _damaged(folder, error) from None
