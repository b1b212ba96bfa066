"""The ranker, and what the routes need to know of it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rerank.api.ranker import Ranker
from rerank.errors import RerankError, option
from rerank.features.spec import PRETRAINED, spec_of, specs_named
from rerank.scorers import ModelLike
from rerank.scorers.regression import sigmoid
from rerank.settings import refuse_unused
from rerank.settings.serving import ServeSettings


@dataclass(frozen=True)
class Served:
    ranker: Ranker
    name: str
    most_rows: int
    relevance: Callable[[np.ndarray], np.ndarray]  # From scores to 0…1, in the same order
    is_light: bool  # Whether a small request is sure to take little time
    joins_records: bool

    @classmethod
    def loaded(cls, given: ModelLike | None, settings: ServeSettings) -> "Served":
        of_apply = "output top format candidates groups scores gains"
        refuse_unused(settings, {of_apply: ("apply", False)})
        if not (given or settings.feature or settings.compose):
            raise RerankError(f"serve needs {option('model')}, or a {option('feature')} to rank by")
        ranker = Ranker(given, files=False, settings=settings, output="records")
        model = ranker.model
        specs = list(map(spec_of, model.added)) if model else specs_named(settings.feature)
        kinds = [spec.kind for spec in specs]
        is_pretrained = bool(set(kinds) & set(PRETRAINED) or (model and model.has_encoder))
        runs_code = (model and model.has_module) or any(
            "python:" in name for name in (*settings.feature, settings.answer or "")
        )
        composes = settings.compose or (model and model.composer and settings.compose is None)
        is_probability = not model and kinds == ["cross-encoder"]
        return cls(
            ranker,
            Path(given).resolve().name if isinstance(given, str | Path) else "rerank",
            settings.max_rows,
            sigmoid if is_probability else _squashed,
            is_light=not (is_pretrained or runs_code or composes),
            # Composing weighs each voter over all the lists that it sees.
            joins_records=is_pretrained and not composes,
        )


def _squashed(scores: np.ndarray) -> np.ndarray:
    """(1 + s / (1 + |s|)) / 2. A sigmoid would give all the scores above 37 a tie at 1."""
    return 0.5 + 0.5 * scores / (1 + np.abs(scores))
