"""How Numba compiles our kernels: without the GIL, and cached so that they load quickly."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"\nfrom rerank\.([\w.]+) import")


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler and SciPy. That takes longer than
        # reranking a test set, and compiled code needs only the runtime.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # Numba watches only the kernel's own file, and would miss a change to what that imports.
        return super()._index_key(sig, codegen), _digest(Path(self._py_func.__code__.co_filename))


@cache
def _source(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


@cache
def _digest(file: Path) -> str:
    """Of a module, and of all in this package that it imports, however indirectly."""
    files = [file]
    for known in files:
        for name in _IMPORT.findall(_source(known)):
            path = _PACKAGE.joinpath(*name.decode().split("."))
            path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
            if path not in files:
                files.append(path)
    return sha256(b"".join(map(_source, files))).hexdigest()


def _compile(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )
    # Numba caches beside the source, or else in the user's cache folder. With neither, it raises.
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """Compile a function whose sums may be reordered, so that they use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it. It may not allocate or return arrays."""
    # Counting references to every array argument would take longer than the work itself.
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", forceinline=True, **options)(function)


@cache
def callback(formula: Callable[..., Any]) -> Any:
    """Compile a metric's formula, so that a kernel can take it as an argument."""
    from numba.core.ccallback import CFunc

    arguments = numba.types.CPointer(numba.float64), numba.float64, numba.int64
    options = {"fastmath": True, "error_model": "numpy"}
    compiled: Any = CFunc(formula, (arguments, numba.float64), locals={}, options=options)
    with suppress(RuntimeError):
        compiled._cache = _Cache(formula)
    compiled.compile()
    return compiled.ctypes
