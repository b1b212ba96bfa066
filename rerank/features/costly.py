"""Columns from pretrained models. Each distinct text is scored once, ever."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from rerank.data import Lists, Texts, paste
from rerank.errors import RerankError
from rerank.features.cache import Cache
from rerank.features.recipe import Recipe
from rerank.runtime.devices import device_for, has_fast_bfloat16
from rerank.runtime.hashing import number_keys
from rerank.runtime.progress import progress
from rerank.settings import FeatureSettings

_VERSION = 1  # Raise it when scores change, so that cached ones are not used.
_ROWS_PER_SAVE = 2000


class CostlyColumn:
    def __init__(self, recipe: Recipe, settings: FeatureSettings) -> None:
        self.recipe, self.settings, self.device = recipe, settings, device_for(settings)
        automatic = settings.precision == "auto" and has_fast_bfloat16(self.device)
        self.reduced = automatic or settings.precision == "bfloat16"
        self.scored = 0

    def __call__(self, lists: Lists) -> np.ndarray:
        columns = [lists.text]
        if self.recipe.kind != "lm":
            columns.append(lists.source().take(np.repeat(np.arange(len(lists)), lists.sizes)))
        hashes = paste(columns[0], "\t", columns[-1]).hashes()
        numbers, firsts = number_keys(hashes)
        scores = self._cache.get(hashes[firsts])
        missing = np.flatnonzero(np.isnan(scores))
        if len(missing):
            # A streamed file comes block by block, so the total grows.
            done, self.scored = self.scored, self.scored + len(missing)
            counts = {"initial": done, "total": self.scored, "unit": " rows"}
            with progress(self.settings, str(self.recipe), **counts) as bar:
                for some in np.split(missing, range(_ROWS_PER_SAVE, len(missing), _ROWS_PER_SAVE)):
                    scores[some] = self._scores(*(column.take(firsts[some]) for column in columns))
                    self._cache.put(hashes[firsts[some]], scores[some])
                    bar.update(len(some))
        return scores[numbers]

    def _scores(self, text: Texts, source: Texts | None = None) -> np.ndarray:
        model, options = self._model, self.recipe.options
        rows = self._readable(text, options.get("language", "en"))
        if source is None:
            scores = model.scores(rows)
        else:
            lines = self._readable(source, "und")
            givens, texts = (lines, rows) if self.recipe.kind == "forward" else (rows, lines)
            prompt = options.get("prompt", "").strip()
            scores = model.scores([f"{prompt} {given}".lstrip() for given in givens], texts)
        if not np.isfinite(scores).all():
            raise RerankError(f"feature {self.recipe}: a score is not finite")
        return scores

    def _readable(self, text: Texts, language: str) -> list[str]:
        from rerank.features.natural import natural

        raw = self.recipe.options.get("text") == "raw"
        return text.strings() if raw else natural(text.strings(), language)

    @cached_property
    def _model(self) -> Any:
        with self._loading():
            from rerank.features.language_model import LanguageModel
            from rerank.features.seq2seq import Seq2Seq

            kind = LanguageModel if self.recipe.kind == "lm" else Seq2Seq
            model = kind(self.recipe.argument, self.device)
        if self.reduced:
            model.reduce_precision()
        return model

    @cached_property
    def _cache(self) -> Cache:
        name = self.recipe.argument
        with self._loading():
            from huggingface_hub import hf_hub_download
            from platformdirs import user_cache_path

            if Path(name).is_dir():
                files = ((path.name, path.stat()) for path in sorted(Path(name).iterdir()))
                revision = str([(file, own.st_size, own.st_mtime_ns) for file, own in files])
            else:  # The hub keeps each revision in a folder named after its commit.
                revision = Path(hf_hub_download(name, "config.json")).parent.name
        key = sha256(f"{_VERSION} {self.recipe} {revision} {self.reduced}".encode()).hexdigest()
        return Cache(Path(self.settings.cache or user_cache_path("rerank"), f"{key[:24]}.sqlite"))

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            advice = "pip install 'rerank[lm]'"
            raise RerankError(f"feature {self.recipe} needs {error.name}: {advice}") from None
        except RerankError:
            raise
        except Exception as error:  # The hub, the file formats and each model have their own.
            cause = str(error).strip().partition("\n")[0]
            raise RerankError(f"feature {self.recipe}: cannot load the model: {cause}") from error
