"""A column from a pretrained model.

Rounding depends on what else is in a pass, and so do the approximations. A list is therefore
scored and cached whole and on its own: its scores never depend on other lists, on what the cache
holds, or on how many threads or processes share the work.
"""

import sys
from contextlib import AbstractContextManager, closing
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import torch

from rerank.data import Lists, members, owners
from rerank.errors import RerankError
from rerank.features.pretrained.cache import Cache
from rerank.features.pretrained.distinct import DistinctRows
from rerank.features.pretrained.estimate import Estimate
from rerank.features.pretrained.hub import cache_folder, failing, is_reduced, revision
from rerank.features.pretrained.torch_state import torch_defaults
from rerank.features.spec import NEED_SOURCE, FeatureSpec
from rerank.runtime.devices import device_for
from rerank.runtime.hashing import number_keys
from rerank.runtime.processes import Group
from rerank.runtime.progress import progress
from rerank.runtime.threads import thread_count, threaded_map
from rerank.settings import FeatureSettings

_VERSION = 2  # Raise it when scores change, so that cached ones are not used.
_ROWS_PER_SAVE = 2000


class PretrainedColumn:
    def __init__(self, spec: FeatureSpec, settings: FeatureSettings) -> None:
        self.spec, self.settings, self.device = spec, settings, device_for(settings)
        self.reduced = is_reduced(settings.precision, self.device)
        self.scored, self.estimate = 0, Estimate()
        usual = "raw" if spec.kind == "cross-encoder" else "natural"
        self.raw = spec.options.get("text", usual) == "raw"
        if self.raw and spec.kind == "cross-encoder" and "language" in spec.options:
            raise RerankError(f"feature {spec}: language= needs text=natural")

    def __call__(self, lists: Lists) -> np.ndarray:
        if not lists.rows:
            return np.empty(0)
        with_source, in_order = self.spec.kind in NEED_SOURCE, "merge" in self.spec.options
        rows = DistinctRows.of(lists, with_source=with_source, in_order=in_order)
        numbers, firsts = number_keys(rows.keys)
        group, owner = _group(rows), owners(rows.offsets)
        # Shares go by position, since each process may have another cache.
        mine = firsts[owner[firsts] % group.size == group.rank]
        scores = np.zeros(len(rows.keys))
        scores[mine] = self._cache.get(rows.keys[mine])
        if len(missing := np.unique(owner[np.isnan(scores)])):
            # In the order of their hashes, the first lists are a fair sample for timing the rest.
            self._fill(scores, rows, missing[np.argsort(rows.keys[rows.offsets[missing]])])
        return np.sum(group.gather(scores), axis=0)[firsts][numbers][rows.of_rows]

    def _fill(self, scores: np.ndarray, rows: DistinctRows, missing: np.ndarray) -> None:
        """Score the `missing` lists, and save them as they come."""
        model, spans = self._model, list(map(rows.span, missing))
        letters = np.cumsum(np.diff(rows.text.offsets[rows.offsets])[missing] + 1)
        # A streamed file comes block by block, so the total grows.
        done, self.scored = self.scored, self.scored + sum(map(len, spans))
        counts = {"initial": done, "total": self.scored, "unit": " rows"}
        self.estimate.start(self.scored - done)
        saved = unsaved = 0

        def scored(encoded: Any) -> np.ndarray:
            torch.set_num_threads(1)  # A list for each core is quicker than all cores on each.
            with model.running():
                return model.scores(encoded)

        encoded = (model.encode(*self._sides(rows, index)) for index in missing)
        results: Any = threaded_map(scored, encoded, 1 if self.device.type == "cuda" else None)
        with (
            self._failing("cannot score the rows"),
            torch_defaults(1),
            closing(results),
            progress(self.settings, str(self.spec), **counts) as bar,
        ):
            for count, (span, values) in enumerate(zip(spans, results, strict=True), 1):
                if not np.isfinite(values).all():
                    raise RerankError("a score is not finite")
                scores[span], unsaved = values, unsaved + len(span)
                if unsaved >= _ROWS_PER_SAVE or count == len(spans):
                    some = members(rows.offsets, missing[saved:count])
                    self._cache.put(rows.keys[some], scores[some])
                    saved, unsaved = count, 0
                bar.update(len(span))
                remark = self.estimate.after(len(span), letters[count - 1] / letters[-1])
                if remark and not self.settings.quiet:
                    bar.write(f"{self.spec}: {remark}", sys.stderr)

    def _sides(self, rows: DistinctRows, index: int) -> tuple[list[str], list[str]]:
        """What is given, and what is scored."""
        language = self.spec.options.get("language", "en")
        texts = self._readable(rows.text.take(rows.span(index)).strings(), language)
        source = [] if rows.source is None else self._readable([rows.source[index]], "und")
        return (texts, source) if self.spec.kind == "reverse" else (source, texts)

    def _readable(self, lines: list[str], language: str) -> list[str]:
        from rerank.features.pretrained.natural import natural

        return lines if self.raw else natural(lines, language)

    @cached_property
    def _model(self) -> Any:
        with self._failing("cannot load the model"), torch_defaults(thread_count()):
            from rerank.features.pretrained.loading import load

            return load(self.spec, self.device, self.reduced)

    @cached_property
    def _cache(self) -> Cache:
        with self._failing("cannot load the model"):
            version, folder = revision(self.spec.argument), cache_folder(self.settings.cache)
        identity = f"{_VERSION} {self.spec} {version} {self.reduced} {self.device.type}"
        return Cache(folder / f"{sha256(identity.encode()).hexdigest()[:24]}.sqlite")

    def _failing(self, what: str) -> AbstractContextManager[None]:
        return failing(f"feature {self.spec}", what, self.reduced)


def _group(rows: DistinctRows) -> Group:
    """The processes that share the work: those of a distributed job, if all hold these lists."""
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return Group()
    group = Group(distributed.get_rank(), distributed.get_world_size())
    return group if len(set(group.gather(sha256(rows.keys.data).digest()))) == 1 else Group()
