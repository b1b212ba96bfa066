"""Writing files and folders: whole or not at all, and never over an input."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import IO, Any

from rerank.errors import RerankError

FilePath = str | os.PathLike[str]

COMPRESSED = r"\.(gz|bz2|xz|zst)$"
LOCK_FILE = ".rerank.lock"
_STREAM = re.compile(r"-|/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")
_inputs: ContextVar[set[tuple[int, int, int]] | None] = ContextVar("inputs", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within this, a file that has been read cannot be replaced, by any path or link."""
    known = _inputs.get()
    token = _inputs.set(set() if known is None else known)
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(file: FilePath | int) -> None:
    if (known := _inputs.get()) is not None and (identity := _identity(file)):
        known.add(identity)


def require_not_input(path: FilePath) -> None:
    if _identity(path) in (_inputs.get() or ()):
        raise RerankError(f"{path} is an input, and would be replaced; choose another output")


def _identity(file: FilePath | int) -> tuple[int, int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns  # A new file may reuse the number.


def is_same(first: FilePath, second: FilePath) -> bool:
    identity = _identity(first)
    return identity == _identity(second) if identity else _real(first) == _real(second)


def _real(path: FilePath) -> Path:
    return Path(os.path.realpath(path))


def is_stream(path: FilePath) -> bool:
    return bool(_STREAM.fullmatch(str(path))) or (Path(path).exists() and not Path(path).is_file())


@contextmanager
def replacing(path: FilePath, *, may_be_input: bool = False) -> Iterator[IO[bytes]]:
    """Write a file, compressed if its name says so. `-` is standard output."""
    if str(path) == "-":
        yield sys.stdout.buffer
        return
    target = _real(path)
    draft = target.with_name(f".{token_hex(4)}.tmp")
    if not (is_stream(path) or may_be_input):
        require_not_input(path)
    with _writing(path), ExitStack() as cleanup:
        if is_stream(path):  # The shell may be appending to a file behind it.
            with Path(path).open("ab") as raw, _compressed(raw, path) as file:
                yield file
            return
        cleanup.enter_context(_made(target.parent))
        cleanup.callback(draft.unlink, missing_ok=True)
        with draft.open("xb") as raw:
            with _compressed(raw, path) as file:
                yield file
            raw.flush()
            os.fsync(raw.fileno())
        if not may_be_input:
            require_not_input(path)  # Making the output may have read more files.
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


@contextmanager
def _compressed(raw: IO[bytes], path: FilePath) -> Iterator[IO[bytes]]:
    if found := re.search(COMPRESSED, str(path)):
        from xopen import xopen

        kind: Any = found[1]
        with xopen(raw, "wb", threads=0, format=kind) as file:
            yield file
    else:
        yield raw


@contextmanager
def _writing(path: FilePath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RerankError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make a folder, and take away again any part of its path that stays empty."""
    new = list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
    try:
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        _remove_empty(new)


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_lines(path: FilePath, lines: Iterable[str]) -> None:
    write_text(path, "".join(line + "\n" for line in lines))


def write_all(files: Mapping[Path, str], may_replace: FilePath | None = None) -> None:
    """None appears until all are written. The input `may_replace` may be among them."""
    with ExitStack() as drafts:
        for path, text in reversed([*files.items()]):
            if not is_stream(path) and path.exists() and path.read_bytes() == text.encode():
                continue
            allowed = may_replace is not None and is_same(path, may_replace)
            file = drafts.enter_context(replacing(path, may_be_input=allowed))
            file.write(text.encode())
            file.flush()


@contextmanager
def claimed(folder: FilePath) -> Iterator[Path]:
    """Be a folder's only writer. Claiming it shows at once whether it can be written."""
    from filelock import FileLock, Timeout

    if str(folder) == "-" or (Path(folder).exists() and not Path(folder).is_dir()):
        raise RerankError(f"{folder} is not a folder")
    lock = FileLock(_real(folder) / LOCK_FILE, timeout=0, is_singleton=True)
    with _made(_real(folder)):
        with _writing(folder):
            try:
                lock.acquire()
            except Timeout:
                raise RerankError(f"another run is writing to {folder}") from None
        try:
            yield Path(folder)
        finally:
            if lock.lock_counter == 1:
                with suppress(OSError):
                    Path(lock.lock_file).unlink()
            lock.release()


def require_replaceable(folder: Path, names: Iterable[FilePath], ours: Collection[Path]) -> None:
    """`ours` are the files in `folder` that rerank wrote, and that are to go."""
    for path in ours:
        require_not_input(path)
    for path in (folder / name for name in names):
        if os.path.lexists(path) and path not in ours:
            raise RerankError(f"{path} is not from an earlier run; move it, or use another folder")


@contextmanager
def updating(folder: FilePath, ours: Collection[Path], last: str = "") -> Iterator[Path]:
    """Gives a draft folder, whose files then take the place of `ours`: all of them, or none.

    The file `last` goes first and comes last, so not even a kill leaves it among mixed files.
    """
    with claimed(folder) as home, ExitStack() as stack:
        with _writing(folder):
            scratch = Path(stack.enter_context(TemporaryDirectory(".tmp", ".", home)))
            (draft := scratch / "new").mkdir()
        yield draft
        names = [path.relative_to(draft) for path in sorted(draft.rglob("*")) if path.is_file()]
        require_replaceable(home, names, ours)
        old = sorted(ours, key=lambda path: path.name != last)
        moves = [(path, scratch / str(number)) for number, path in enumerate(old)]
        moves += [(draft / n, home / n) for n in sorted(names, key=lambda n: str(n) == last)]
        with _writing(folder), ExitStack() as undo:
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
                undo.callback(target.replace, source)
            undo.pop_all()
        emptied = {up for path in ours for up in path.parents if home in up.parents}
        _remove_empty(sorted(emptied, reverse=True))
