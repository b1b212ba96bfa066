"""A GPU's rules, without a GPU."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 0)
_WAITS = {"cpu", "numpy", "item", "tolist", "nonzero", "__bool__", "__float__", "__int__"}


class SecondDevice(TorchFunctionMode):
    """What is sent to `DEVICE` counts as being on a GPU, and so does what is computed from it.
    It may not meet a host tensor other than a scalar or an index, nor become an array."""

    def __init__(self):
        super().__init__()
        self.operations = self.waits = self.sent_bytes = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        if name == "__get__" and function.__self__.__name__ == "device":
            return DEVICE if _is_away(args[0]) else torch.device("cpu")
        result = function(*args, **kwargs)
        if name in ("__get__", "__set__", "_parse_to", "_has_compatible_shallow_copy_type"):
            return result
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        devices = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
        away = any(map(_is_away, tensors))
        self.waits += away and name in _WAITS
        if name in ("to", "cpu") and (devices or len(tensors) > 1 or name == "cpu"):
            away = devices[0].index == 0 if devices else name == "to" and _is_away(tensors[1])
            self.sent_bytes += result.nbytes * (away and not _is_away(args[0]))
            result = result.clone() if away != _is_away(args[0]) else result
        elif devices:
            away = devices[0].index == 0
        elif name == "numpy":
            assert not away or kwargs.get("force"), "numpy() of a tensor on the device"
        elif name == "grad":
            for gradient, parameter in zip(result, tree_leaves(args[1]), strict=True):
                _place(gradient, _is_away(parameter))
            return result
        elif away and name not in ("view_as", "__getitem__"):
            self.operations += 1
            stray = [t for t in tensors if t.dim() and t.numel() and not _is_away(t)]
            assert not stray, f"{name} got tensors on two devices"
        elif name in ("view_as", "__getitem__"):
            assert name == "view_as" or _is_away(args[0]) or not away, "an index on two devices"
            away = _is_away(args[0])
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor):
                _place(leaf, away)
        return result


class Dispatched(TorchDispatchMode):
    """Counts every operation, with those of autograd and those that only make a view."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


def _is_away(tensor):
    return getattr(tensor.untyped_storage(), "is_away", False)


def _place(tensor, away):
    tensor.untyped_storage().is_away = away
