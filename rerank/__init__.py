"""Rerank n-best lists, and tune decoders' weights.

result = rerank.train("dev.nbest", "dev.en", init="moses.ini")
best = rerank.apply(result.model, "test.nbest")
rerank.export(result.model, template="moses.ini", out="tuned.ini")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rerank.errors import RerankError
from rerank.version import __version__

if TYPE_CHECKING:
    from rerank.api.annotating import annotate, write_annotated
    from rerank.api.applying import apply, write_reranked
    from rerank.api.evaluating import evaluate
    from rerank.api.exporting import Distilled, distil, export
    from rerank.api.inputs import read_lists
    from rerank.api.reporting import report
    from rerank.api.result import TrainResult
    from rerank.api.routing import merge, route, split, tag
    from rerank.api.storing import store
    from rerank.api.training import Validation, train
    from rerank.api.tuning import TuneResult, tune
    from rerank.evaluation.scores import Evaluation
    from rerank.lists import Lists
    from rerank.scorers.model import Model
    from rerank.settings import Settings
    from rerank.weights import Weights

# Each name loads on first use, so that `rerank --help` imports neither Numba nor torch.
_HOMES = {
    "Distilled": "api.exporting",
    "Evaluation": "evaluation.scores",
    "Lists": "lists",
    "Model": "scorers.model",
    "Settings": "settings",
    "TrainResult": "api.result",
    "TuneResult": "api.tuning",
    "tune": "api.tuning",
    "Validation": "api.training",
    "Weights": "weights",
    **dict.fromkeys(("merge", "route", "split", "tag"), "api.routing"),
    **dict.fromkeys(("annotate", "write_annotated"), "api.annotating"),
    "apply": "api.applying",
    "distil": "api.exporting",
    "evaluate": "api.evaluating",
    "export": "api.exporting",
    "read_lists": "api.inputs",
    "report": "api.reporting",
    "store": "api.storing",
    "train": "api.training",
    "write_reranked": "api.applying",
}

__all__ = [
    "Distilled",
    "Evaluation",
    "Lists",
    "Model",
    "RerankError",
    "Settings",
    "TrainResult",
    "TuneResult",
    "Validation",
    "Weights",
    "__version__",
    "annotate",
    "apply",
    "distil",
    "evaluate",
    "export",
    "merge",
    "read_lists",
    "report",
    "route",
    "split",
    "store",
    "tag",
    "train",
    "tune",
    "write_annotated",
    "write_reranked",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'rerank' has no attribute {name!r}")
        return getattr(import_module(f"rerank.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
