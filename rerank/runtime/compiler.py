"""Numba's compiler, without the work that our kernels do not need.

Numba optimises every function that a kernel calls, down to `max` and `np.empty`, and makes machine
code of each, before it inlines them and starts again. Here only the whole kernel is optimised.
"""

import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from inspect import iscode
from typing import Any

import llvmlite.binding as llvm
from numba import config
from numba.core import errors
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen, get_host_cpu_features
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

_X86_V3 = {"+avx", "+avx2", "+bmi", "+bmi2", "+f16c", "+fma", "+lzcnt", "+movbe", "+xsave"}


@cache
def processor() -> tuple[str, str]:
    """The architecture, and the level of it that kernels are compiled for.

    Code for just this model would be hardly faster, and useless on a cluster's other machines.
    """
    has_avx2 = _X86_V3.issubset(get_host_cpu_features().split(","))
    return platform.machine(), config.CPU_NAME or ("x86-64-v3" if has_avx2 else "generic")


class _Portable(JITCPUCodegen):
    def _get_host_cpu_name(self) -> str:
        return processor()[1]

    def _get_host_cpu_features(self) -> str:
        return ""


@cache
def _portable() -> _Portable:
    return _Portable("rerank")


class _PartCode(JITCodeLibrary):
    """Of a function that is only ever linked into others, and so has no machine code or address."""

    @property
    def codegen(self) -> "_PartCode":
        return self  # It is asked only to `set_env`.

    def set_env(self, name: str, environment: Any) -> None: ...

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:  # Whatever links this one has it too.
            super().add_linking_library(library)

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _optimize_functions(self, module: Any) -> None: ...

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCode(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None: ...

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.slp_vectorization = True, False
        options.loop_interleaving = False  # Most loops are over a row's few columns.
        # Counts of references must go first, since a loop that has any cannot be vectorised.
        first = llvm.create_new_module_pass_manager()
        first.add_sroa_pass()
        first.add_simplify_cfg_pass()
        first.add_instruction_combine_pass()
        first.add_refprune_pass()
        first.run(self._final_module, llvm.create_pass_builder(self._codegen._tm, options))
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        usual = builder.getModulePassManager()
        usual.add_refprune_pass()
        usual.run(self._final_module, builder)


class _Uncoloured:
    """Each overload that does not fit raises an error, and colouring those is slow."""

    def __getattr__(self, style: str) -> Any:
        return str


class PartCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        """Kernels are plain loops, with no expressions of arrays to fuse and seldom a closure."""
        [pipeline] = super().define_pipelines()
        has_closures = any(map(iscode, self.state.func_id.code.co_consts))
        idle = {NopythonRewrites} if has_closures else {NopythonRewrites, InlineClosureLikes}
        pipeline.passes[:] = [step for step in pipeline.passes if step[0] not in idle]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        # Numba's lock is held, so nobody else's function is compiled meanwhile.
        shared = self.state.targetctx.codegen()
        colours: Any = errors
        usual = shared._library_class, colours._termcolor_inst
        shared._library_class, colours._termcolor_inst = _PartCode, _Uncoloured()
        try:
            return super().compile_extra(function)
        finally:
            shared._library_class, colours._termcolor_inst = usual


class KernelCompiler(PartCompiler):
    def __init__(self, *arguments: Any) -> None:
        _import_array_functions()
        super().__init__(*arguments)

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelCode(_portable(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _without_collecting():
            return super().compile_extra(function)


@cache
def _import_array_functions() -> None:
    """Numba would import SciPy's linear algebra too, only to see that it is installed."""
    from numba.np import linalg

    check, linalg.ensure_blas = linalg.ensure_blas, lambda: None
    try:
        import_module("numba.np.arraymath")
    finally:
        linalg.ensure_blas = check


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Looking for cycles among the compiler's objects would take a sixth of its time."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # This pair leaves the new objects to the next full collection.
        gc.unfreeze()
        gc.enable()
