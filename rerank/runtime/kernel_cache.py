"""Compiled kernels on disk: a file for each signature, valid as long as its source is the same.

Numba's own cache will not read a folder that it cannot write to, belongs to one model of processor,
misses changes to imported modules, and can mix signatures up if two processes write at once.
"""

import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature
from numba.misc.appdirs import user_cache_dir

from rerank.runtime.compiler import processor
from rerank.runtime.signatures import line_of

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"\nfrom rerank\.([\w.]+) import")

# Called when a kernel is not on disk, before it is compiled
on_miss: ContextVar[Callable[[], object]] = ContextVar("on_miss", default=lambda: None)
asked_for: dict[str, None] = {}  # The line of each signature that this process needed, in order


class KernelCache(NullCache):
    """A file holds the source's digest and the signature, each on a line, and then the code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.source = function, Path(function.__code__.co_filename)

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        asked_for[self._line(signature)] = None
        if (code := self.code(signature)) is None:
            on_miss.get()()
            return None
        rtsys.initialize(context)  # Compiled code needs this, but not the rest of the compiler.
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        if result.library.has_dynamic_globals:  # Addresses hold only in this process.
            return
        content = self._head(signature) + dumps(result._replace(type_annotation="")._reduce())
        for path in self._paths(signature):
            draft = path.with_suffix(f".{token_hex(8)}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(content)
                draft.replace(path)
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()

    def code(self, signature: Any) -> bytes | None:
        head = self._head(signature)
        for path in self._paths(signature):
            with suppress(OSError):
                if (content := path.read_bytes()).startswith(head):
                    return content[len(head) :]
        return None

    def _line(self, signature: Any) -> str:
        return line_of(self.function, normalize_signature(signature)[0])

    def _head(self, signature: Any) -> bytes:
        return f"{digest(self.source)}\n{self._line(signature)}\n".encode()

    def _paths(self, signature: Any) -> Iterator[Path]:
        key = sha256(f"{self._line(signature)} {_toolchain()}".encode()).hexdigest()[:16]
        name = f"{self.source.stem}.{self.function.__name__}.{key}.nbc"
        return (folder / name for folder in folders_for(self.source))


def cache_of(function: Callable[..., Any]) -> NullCache:
    """A user's formula may be made at run time, so that no source tells what it does."""
    is_plain = "<" not in function.__qualname__ and Path(function.__code__.co_filename).is_file()
    return KernelCache(function) if is_plain else NullCache()


def folders_for(source: Path) -> list[Path]:
    """All are read, and the first that allows it is written to."""
    home = _PACKAGE if source.is_relative_to(_PACKAGE) else source.parent
    own = f"{home.name}-{sha256(os.fsencode(home)).hexdigest()[:16]}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, own)]
    return [home / "__pycache__", Path(user_cache_dir("numba", False), own)]


@cache
def _toolchain() -> str:
    options = processor(), numba.config.BOUNDSCHECK
    return f"{sys.implementation.cache_tag} {numba.__version__} {options}"


@cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """A module's digest, and the modules of this package that it imports."""
    source = file.read_bytes() if file.is_file() else b""
    paths = (_PACKAGE.joinpath(*name.decode().split(".")) for name in _IMPORT.findall(source))
    imported = [p / "__init__.py" if p.is_dir() else p.with_suffix(".py") for p in paths]
    return sha256(source).digest(), imported


@cache
def digest(file: Path) -> str:
    """Of a module, and of all in this package that it imports, however indirectly."""
    files, seen = [file], {file}
    for known in files:
        for path in _read(known)[1]:
            if path not in seen:
                files.append(path)
                seen.add(path)
    return sha256(b"".join(_read(path)[0] for path in files)).hexdigest()
