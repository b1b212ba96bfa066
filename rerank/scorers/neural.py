"""A torch module's score, added to the linear one. Only computing with it needs torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rerank.data import Lists, Weights
from rerank.errors import RerankError, option
from rerank.runtime.devices import isolated
from rerank.runtime.registry import lookup
from rerank.scorers.linear import Scorer, weighted

ENCODER = "encoder"
_MODULE_ROWS = 4096  # In a batch, unless the module has `batch_rows`


@dataclass(frozen=True)
class Neural(Scorer):
    module: Any = None  # From a `Batch` to [lists, rows]; None until a saved one is given again
    name: str = "mlp"
    share: float = 1.0  # 0 if the module gained nothing
    distilled: Weights | None = None  # The best linear stand-in

    def scores(self, lists: Lists) -> np.ndarray:
        from rerank.scorers.batch import batches_of

        if self.module is None:
            advice = f"give it again as {option('scorer')}"
            raise RerankError(
                f"the model needs your module {self.name}, and runs no code; {advice}"
            )
        lists = lists.in_layout(self.weights.layout, "the model")
        batches = batches_of(lists, device_of(self.module), rows=batch_rows(self.module))
        added = module_scores(self.module, batches, lists.rows) if self.share else 0
        return weighted(lists, self.weights) + self.share * added / self.sharpness

    def using(self, settings: Any) -> "Neural":
        if self.name == ENCODER:
            self.module.place(settings)
        return self


def names_encoder(scorer: object) -> bool:
    return isinstance(scorer, str) and scorer.partition(":")[0] == ENCODER


def module_of(given: object) -> Any:
    """A module, or a class or function that makes one; or a name for any of those."""
    from torch import nn

    found = lookup("scorer", given)
    try:
        module = found if isinstance(found, nn.Module) else found()
    except TypeError as error:
        raise RerankError(
            f"scorer: it must be a module, or make one from nothing: {error}"
        ) from error
    if not isinstance(module, nn.Module):
        raise RerankError(f"scorer: expected a torch.nn.Module, not {type(module).__name__}")
    return module


def load_tensors(module: Any, path: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        module.load_state_dict(load_file(path))
    except (RuntimeError, OSError, SafetensorError) as error:
        raise RerankError(
            f"{path} does not fit the module: {' '.join(str(error).split())}"
        ) from None


def batch_rows(module: Any) -> int | None:
    return getattr(module, "batch_rows", _MODULE_ROWS)


def device_of(module: Any) -> Any:
    import torch

    return next((p.device for p in module.parameters()), torch.device("cpu"))


def require_scores(scores: Any, batch: Any) -> Any:
    """What a module returned, if it is a score for each row."""
    if (shape := tuple(getattr(scores, "shape", ()))) != batch.real.shape:
        wanted = f"[lists, rows], here {list(batch.real.shape)}"
        raise RerankError(f"the scorer must return a tensor of {wanted}, not {list(shape)}")
    return scores


def module_scores(module: Any, batches: Iterable[Any], rows: int) -> np.ndarray:
    import torch

    scores, was_training = np.zeros(rows), module.training
    with isolated(), torch.no_grad():
        module.eval()
        for batch in batches:
            values = require_scores(module(batch), batch).double().numpy(force=True)
            scores[batch.rows[batch.real]] = values[batch.real]
        module.train(was_training)
    if not np.isfinite(scores).all():
        raise RerankError("the scorer gave a score that is not finite")
    return scores
