"""L-BFGS (Nocedal 1980), on the host: its vectors are small beside the lists."""

from collections import deque
from collections.abc import Callable

import numpy as np

from rerank.runtime.kernels import vector_kernel

# From a point to the value and the gradient there
Function = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MEMORY = 10
_SUFFICIENT_DECREASE = 1e-4
_MAX_BACKTRACKS = 8
_WINDOW = 3


def minimise(
    function: Function, point: np.ndarray, *, steps: int, tolerance: float
) -> tuple[np.ndarray, float]:
    """Descend until a few steps together gain less than `tolerance`. Returns the last point, and
    its value."""
    value, gradient = function(point)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    values = deque([value], maxlen=_WINDOW + 1)
    for _ in range(steps):
        direction = -_inverse_hessian_times(gradient, history, point)
        slope, size = dot(gradient, direction), 1.0
        if not slope < 0:
            break
        for _ in range(_MAX_BACKTRACKS):
            new_value, new_gradient = function(point + size * direction)
            if new_value <= value + _SUFFICIENT_DECREASE * size * slope:
                break
            # The minimum of the parabola through what we know, kept from the extremes.
            parabola = -slope * size**2 / (2 * (new_value - value - slope * size))
            size = max(0.1 * size, min(0.5 * size, parabola))
        else:
            break
        move, change = size * direction, new_gradient - gradient
        if (curvature := dot(move, change)) > 0:
            history.append((move, change, curvature))
        point, value, gradient = point + move, new_value, new_gradient
        values.append(value)
        if len(values) > _WINDOW and values[0] - value < tolerance:
            break
    return point, value


def _inverse_hessian_times(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]], point: np.ndarray
) -> np.ndarray:
    # While nothing is known of the curvature, try a step that is modest beside the point.
    if not history:
        length = max(0.1 * dot(point, point) ** 0.5, 0.5)
        return gradient * (length / max(dot(gradient, gradient) ** 0.5, 1e-30))
    result, shares = gradient.copy(), []
    for move, change, curvature in reversed(history):
        shares.append(dot(move, result) / curvature)
        _add(result, -shares[-1], change)
    _, change, curvature = history[-1]
    result *= curvature / dot(change, change)
    for move, change, curvature in history:
        _add(result, shares.pop() - dot(change, result) / curvature, move)
    return result


@vector_kernel
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """BLAS would start threads of its own, and round by their number."""
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@vector_kernel
def _add(total: np.ndarray, factor: float, vector: np.ndarray) -> None:
    for index in range(len(total)):
        total[index] += factor * vector[index]
