"""How to declare a kernel. Each runs without the GIL, and is compiled once and kept on disk."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, TypeVar, cast

from numba.core.ccallback import CFunc
from numba.core.registry import CPUDispatcher
from numba.core.types.misc import unliteral

from rerank.runtime.compiler import KernelCompiler, PartCompiler
from rerank.runtime.kernel_cache import cache_of
from rerank.runtime.signatures import FORMULA

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Part(CPUDispatcher):
    """A function as kernels call it."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        options = _OPTIONS | {"no_cpython_wrapper": True} | options
        super().__init__(function, {}, options, PartCompiler)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Numba would compile it again for each constant that it is called with.
        return super().get_call_template(tuple(map(unliteral, arguments)), keywords)


class Kernel(CPUDispatcher):
    """A function as Python calls it."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, {}, _OPTIONS | {"nogil": True} | options, KernelCompiler)
        self._cache, self._options = cache_of(function), options

    @cached_property
    def _part(self) -> _Part:
        return _Part(self.py_func, **self._options)

    @property
    def _numba_type_(self) -> Any:
        """What another kernel gets when it calls this one."""
        return self._part._numba_type_


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, or that allocates."""
    return cast(Function, Kernel(function))


def vector_kernel(function: Function) -> Function:
    """Compile a function whose sums may be reordered, so that they use vector instructions."""
    return cast(Function, Kernel(function, fastmath={"reassoc", "contract", "nsz"}))


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it. It may not allocate or return arrays."""
    # Counting references to every array argument would take longer than the work itself.
    return cast(Function, _Part(function, _nrt=False, forceinline=True))


@cache
def callback(formula: Callable[..., Any]) -> Any:
    """Compile a metric's formula, so that a kernel can take it as an argument."""
    options = {"fastmath": True, "error_model": "numpy"}
    signature = FORMULA.args, FORMULA.return_type
    compiled: Any = CFunc(formula, signature, {}, options, KernelCompiler)
    compiled._cache = cache_of(formula)
    compiled.compile()
    return compiled.ctypes
