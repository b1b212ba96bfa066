"""Features that are only arithmetic on the lists' own columns, looked up once for a layout.

For one request, finding the columns by name takes several times as long as the arithmetic.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from rerank.data import Layout, Lists
from rerank.features.spec import FeatureSpec
from rerank.features.transforms import TRANSFORMED
from rerank.formats.fusion import RANK

Step = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From some columns and the lists' offsets

_FUSED = {"fusion": "", "rrf": RANK}


@dataclass(frozen=True)
class ColumnPlan:
    layout: Layout  # With the features, in the order in which an `Annotator` adds them
    steps: list[tuple[Step, np.ndarray | None]]  # Each with its columns; None for all

    @classmethod
    def of(
        cls, specs: Mapping[str, FeatureSpec], labels: tuple[str, ...], runs: tuple[str, ...]
    ) -> "ColumnPlan | None":
        """For lists with a dense column for each of `labels`. None if the features need more."""
        added, steps = list[str](), list[tuple[Step, list[str]]]()
        for kind, transform in TRANSFORMED.items():
            if own := {label: s.argument for label, s in specs.items() if s.kind == kind}:
                added += own
                steps.append((transform, list(own.values())))
        for label, spec in specs.items():
            if spec.kind in _FUSED and runs:
                added.append(label)
                steps.append((_mean, [run + _FUSED[spec.kind] for run in runs]))
        layout, places = dict.fromkeys((*labels, *added), 1), {n: i for i, n in enumerate(labels)}
        has_columns = all(name in places for _, names in steps for name in names)
        if len(layout) < len(labels) + len(specs) or not has_columns:
            return None

        def columns(names: list[str]) -> np.ndarray | None:
            return None if tuple(names) == labels else np.array([places[name] for name in names])

        return cls(layout, [(step, columns(names)) for step, names in steps])

    def __call__(self, lists: Lists) -> Lists:
        dense = lists.dense
        added = [
            step(dense if own is None else dense.take(own, axis=1), lists.offsets)
            for step, own in self.steps
        ]
        return replace(lists, layout=self.layout, dense=np.concatenate([dense, *added], axis=1))


def _mean(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Summed from left to right, as for run files, so that ties are the same."""
    return reduce(np.add, values.T)[:, None] / values.shape[1]
