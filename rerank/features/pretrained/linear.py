"""Linear layers for a CPU, whose weights are laid out once for oneDNN's kernels."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

Maker = Callable[[Tensor, Tensor | None], nn.Module]  # From weights [out, in], and a bias

_ROWS_HINT = 256  # oneDNN picks a layout for about this many rows.


class OneDnnLinear(nn.Module):
    """torch's own layer uses MKL for float32, which is slow on AMD's processors, and lays out
    bfloat16 weights again for every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        weight = weight.to(dtype).contiguous()
        self.laid_out = torch.ops.mkldnn._reorder_linear_weight(weight, _ROWS_HINT)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.weight = weight.new_empty(0)  # Some models ask for its type.

    def forward(self, input: Tensor) -> Tensor:
        values = input.to(self.weight.dtype).contiguous()
        return torch.ops.mkldnn._linear_pointwise(values, self.laid_out, self.bias, "none", [], "")


@contextmanager
def called_layers(model: nn.Module) -> Iterator[set[nn.Module]]:
    """The plain linear layers that run meanwhile. A model may use the others' weights directly."""
    called: set[nn.Module] = set()
    layers = (module for module in model.modules() if type(module) in (nn.Linear, Conv1D))
    hooks = [layer.register_forward_pre_hook(lambda own, _: called.add(own)) for layer in layers]
    try:
        yield called
    finally:
        for hook in hooks:
            hook.remove()


def replace_layers(model: nn.Module, names: Collection[str], make: Maker) -> None:
    """One at a time, so that the weights are never held twice."""
    for name in names:
        layer = model.get_submodule(name)
        weight = layer.get_parameter("weight").detach()
        weight = weight.T.contiguous() if isinstance(layer, Conv1D) else weight
        model.set_submodule(name, make(weight, layer.bias))  # type: ignore[arg-type]
