"""Line charts, as coordinates that the report's template draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

Point = tuple[float, float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 440, 24, 164  # The plot's edges within the picture
_MOST_TICKS, _COLOURS = 10, 6


@dataclass(frozen=True)
class Line:
    name: str
    style: str  # A class of the page's style sheet
    points: list[Point]


@dataclass(frozen=True)
class Chart:
    lines: list[Line]
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]

    @classmethod
    def of(
        cls,
        series: Mapping[str, Sequence[Point]],
        x_ticks: Mapping[float, str],
        labels: tuple[str, str],
        digits: int,
        bound: str = "",
    ) -> "Chart":
        """The ticks span the points. `bound` names a line that is only there to compare with."""
        y_ticks = _ticks(np.array([y for points in series.values() for _, y in points]), digits)

        def x(value: float) -> float:
            return round(float(np.interp(value, (min(x_ticks), max(x_ticks)), (_LEFT, _RIGHT))), 1)

        def y(value: float) -> float:
            return round(float(np.interp(value, (min(y_ticks), max(y_ticks)), (_BOTTOM, _TOP))), 1)

        colours = cycle(f"line{number}" for number in range(_COLOURS))
        lines = [
            Line(name, "bound" if name == bound else next(colours), [(x(a), y(b)) for a, b in own])
            for name, own in series.items()
        ]
        every = -(-len(x_ticks) // _MOST_TICKS)
        return cls(
            lines,
            *labels,
            [(x(value), text) for value, text in x_ticks.items()][::every],
            [(y(value), text) for value, text in y_ticks.items()],
        )

    @classmethod
    def by_steps(
        cls,
        series: Mapping[str, Sequence[float]],
        steps: Sequence[object],
        labels: tuple[str, str],
        digits: int,
        bound: str = "",
    ) -> "Chart":
        """Evenly spaced points, one for each step."""
        points = {name: list(enumerate(values)) for name, values in series.items()}
        return cls.of(points, dict(enumerate(map(str, steps))), labels, digits, bound)


def _ticks(values: np.ndarray, digits: int) -> dict[float, str]:
    """They are 1, 2 or 5 times a power of ten apart."""
    rough = max(np.ptp(values) / 5, 10.0**-digits)
    power = int(np.floor(np.log10(rough)))
    step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= rough)
    first = np.floor(values.min() / step)
    ticks = step * np.arange(first, max(np.ceil(values.max() / step), first + 1) + 1)
    shown = max(0, -int(np.floor(np.log10(step))))
    return {value: f"{value:.{shown}f}" for value in ticks.tolist()}
