"""The HTML report: one file, with no scripts and nothing to fetch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rerank.evaluation.analysis import Analysis
from rerank.evaluation.scores import Evaluation
from rerank.scorers import Linear

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 440, 24, 170  # The plot's edges within the picture
_MOST_TICKS = 10


@dataclass(frozen=True)
class Chart:
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]

    @classmethod
    def of(
        cls, labels: Sequence[object], series: Mapping[str, Sequence[float]], digits: int
    ) -> "Chart":
        """Evenly spaced points, one for each label."""
        values = np.concatenate(list(series.values()))
        # Ticks are 1, 2 or 5 times a power of ten apart.
        rough = max(np.ptp(values) / 4, 10.0**-digits)
        power = int(np.floor(np.log10(rough)))
        step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= rough)
        ticks = step * np.arange(np.floor(values.min() / step), np.floor(values.max() / step) + 2)
        low, high, digits = ticks[0], ticks[-1], max(0, -int(np.floor(np.log10(step))))
        xs = np.linspace(_LEFT, _RIGHT, len(labels)).round(1).tolist()

        def y(value: float) -> float:
            return round(float(_BOTTOM + (value - low) / (high - low) * (_TOP - _BOTTOM)), 1)

        return cls(
            {name: list(zip(xs, map(y, points), strict=True)) for name, points in series.items()},
            list(zip(xs, map(str, labels), strict=True))[:: -(-len(xs) // _MOST_TICKS)],
            [(y(value), f"{value:.{digits}f}") for value in ticks.tolist()],
        )


def render(
    title: str, analysis: Analysis, evaluation: Evaluation, history: Sequence[Mapping[str, Any]]
) -> str:
    depths, oracles = zip(*analysis.oracle_by_depth(), strict=True)
    # Escaping is what keeps users' text from becoming markup.
    templates = Environment(
        loader=PackageLoader("rerank.evaluation", ""), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(
        title=title,
        about=analysis.model.about,
        evaluation=evaluation,
        curve=_learning_curve(history, evaluation.digits),
        depth=Chart.of(depths, {"oracle": oracles}, evaluation.digits),
        influences=analysis.influences(),
        losses=analysis.losses(),
        rival=analysis.rival,
        changes=analysis.changes(),
        linear=isinstance(analysis.model.scorer, Linear),
    )


def _learning_curve(history: Sequence[Mapping[str, Any]], digits: int) -> Chart | None:
    """Epochs of `train`, or rounds of `tune`."""
    for keys in (("train", "validation"), ("trained", "decoded")):
        if entries := [entry for entry in history if keys[0] in entry]:
            series = {key: [entry[key] for entry in entries] for key in keys if key in entries[0]}
            return Chart.of(range(1, len(entries) + 1), series, digits)
    return None
