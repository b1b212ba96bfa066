"""A store: `store.json`, the references, and a folder of NumPy arrays for each shard."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import msgspec
import numpy as np

from rerank.errors import RerankError, listed
from rerank.formats.arrays import ARRAY_NAMES, lists_of
from rerank.formats.files import read_text
from rerank.formats.outputs import FilePath, note_input
from rerank.lists import Lists, concatenate
from rerank.metrics import Metric, References, metric_of
from rerank.metrics.judged import Judged
from rerank.parts import Parts, Slot
from rerank.sentences import Sentences
from rerank.settings import MetricSettings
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
    def open(cls, folder: FilePath, settings: MetricSettings | None = None) -> "Store":
        """Refuses a store whose files have changed, or whose metric is not the one asked for."""
        manifest = _manifest(folder)
        metric = metric_of(settings or MetricSettings(), manifest.metric).fitted([])
        held, wanted = map(
            without_version, (manifest.metric, metric.signature(manifest.references))
        )
        if held != wanted:
            raise outdated(folder, f"it holds {held}, not {wanted}")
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
    for path in _files(Path(folder), manifest):
        note_input(path)
    if changed := [source.path for source in manifest.sources if source.has_changed()]:
        raise outdated(folder, f"{listed(changed)} changed after it was made")
    return manifest


def _shard_lists(folder: Path, manifest: Manifest, number: int) -> Lists:
    place = shard_folder(folder, number)
    *arrays, names = _mapped(place, SHARD_ARRAYS[:-1])
    lists = lists_of(arrays, manifest.layout, manifest.names)
    return replace(
        lists,
        sparse=replace(lists.sparse, columns=names[lists.sparse.columns]),
        inputs=Sentences(keys=manifest.keys),
        absent_is_zero=manifest.absent_is_zero,
        extras={"total": _mapped(place, ["total"])[0]} if (place / "total.npy").exists() else {},
    )


def is_store(path: object) -> bool:
    return isinstance(path, str | Path) and Path(path, MANIFEST_FILE).is_file()


def store_files(folder: Path) -> list[Path]:
    """What rerank wrote in a store, or nothing if the folder is not one."""
    try:
        manifest = msgspec.json.decode((folder / MANIFEST_FILE).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError):
        return []
    return [path for path in _files(folder, manifest) if path.is_file()]


def _files(folder: Path, manifest: Manifest) -> list[Path]:
    shards = product(range(len(manifest.shards)), (*SHARD_ARRAYS, "total"))
    references = product(range(manifest.references), TEXT_ARRAYS)
    return [
        folder / MANIFEST_FILE,
        *(shard_folder(folder, number) / f"{name}.npy" for number, name in shards),
        *(reference_folder(folder, number) / f"{name}.npy" for number, name in references),
    ]


def without_version(signature: str) -> str:
    return re.sub(r"\|rerank:[^;|]*", "", signature)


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
