"""L-BFGS (Nocedal 1980).

Building `torch.optim.LBFGS` imports torch's compiler, which takes longer than training does.
"""

from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

_MEMORY = 10
_SUFFICIENT_DECREASE = 1e-4
_MAX_BACKTRACKS = 8
_WINDOW = 3


def minimise(
    objective: Callable[[], Tensor], parameters: Sequence[Tensor], *, steps: int, tolerance: float
) -> float:
    """Descend until a few steps together gain less than `tolerance`. Returns the last value."""

    point = parameters_to_vector(parameters).detach()
    value, gradient = _with_gradient(objective(), parameters)
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_MEMORY)
    values = deque([value], maxlen=_WINDOW + 1)
    for _ in range(steps):
        direction = -_inverse_hessian_times(gradient, history, point)
        slope, size = float(gradient @ direction), 1.0
        if not slope < 0:
            break
        for _ in range(_MAX_BACKTRACKS):
            vector_to_parameters(point + size * direction, parameters)
            new_value, new_gradient = _with_gradient(objective(), parameters)
            if new_value <= value + _SUFFICIENT_DECREASE * size * slope:
                break
            # The minimum of the parabola through what we know, kept from the extremes.
            parabola = -slope * size**2 / (2 * (new_value - value - slope * size))
            size = max(0.1 * size, min(0.5 * size, parabola))
        else:
            break
        move, change = size * direction, new_gradient - gradient
        if (curvature := move @ change) > 0:
            history.append((move, change, curvature))
        point, value, gradient = point + move, new_value, new_gradient
        values.append(value)
        if len(values) > _WINDOW and values[0] - value < tolerance:
            break
    vector_to_parameters(point, parameters)
    return value


def _with_gradient(value: Tensor, parameters: Sequence[Tensor]) -> tuple[float, Tensor]:
    gradients = torch.autograd.grad(value, parameters, materialize_grads=True)
    return value.item(), torch.cat([gradient.flatten() for gradient in gradients])


def _inverse_hessian_times(
    gradient: Tensor, history: deque[tuple[Tensor, Tensor, Tensor]], point: Tensor
) -> Tensor:
    # While nothing is known of the curvature, try a step that is modest beside the point.
    if not history:
        return gradient * (0.1 * point.norm()).clamp(min=0.5) / gradient.norm().clamp(min=1e-30)
    result, shares = gradient.clone(), []
    for move, change, curvature in reversed(history):
        shares.append((move @ result) / curvature)
        result -= shares[-1] * change
    _, change, curvature = history[-1]
    result *= curvature / (change @ change)
    for move, change, curvature in history:
        result += (shares.pop() - (change @ result) / curvature) * move
    return result
