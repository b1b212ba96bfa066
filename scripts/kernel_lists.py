"""Bring the lists of kernels that are compiled ahead up to date. Run it after the tests.

Every signature that a test or a command compiled is in the kernels' cache, and joins the full list.
"""

import json
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from inspect import signature
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from rerank.cli.main import main
from rerank.runtime.kernel_cache import asked_for, digest, folders_for
from rerank.runtime.precompile import ALL_KERNELS, TRAINING_KERNELS
from rerank.runtime.signatures import parsed

EXAMPLE = Path(__file__).parents[1] / "configs/example"


def source_of(line: str) -> Path | None:
    """None if the package no longer has a function of that name, with so many parameters."""
    with suppress(ImportError, AttributeError, TypeError, ValueError):
        if json.loads(line)[0].startswith("rerank."):
            function, arguments = parsed(line)
            function = getattr(function, "py_func", function)
            signature(function).bind(*arguments)
            return Path(function.__code__.co_filename)
    return None


def cached_lines() -> Iterator[str]:
    for file in folders_for(ALL_KERNELS)[0].glob("*.nbc"):
        stamp, line = (part.decode() for part in file.read_bytes().split(b"\n", 2)[:2])
        if (source := source_of(line)) and stamp == digest(source):
            yield line


def compiles(line: str) -> bool:
    from numba.core.errors import NumbaError

    function, arguments = parsed(line)
    with suppress(NumbaError):
        return not hasattr(function, "compile") or bool(function.compile(arguments))
    return False


def used_in_tuning() -> list[str]:
    """By the README's first command, in order."""
    files = {"nbest": "dev.nbest.gz", "ref": "dev.en", "init": "moses.ini"}
    with TemporaryDirectory() as out, redirect_stdout(StringIO()):
        flags = [f"--{flag}={EXAMPLE / name}" for flag, name in files.items()]
        main(["train", *flags, f"--out={out}", "--threads=1", "--quiet"])
    return list(asked_for)


if __name__ == "__main__":
    training = used_in_tuning()
    kept = filter(compiles, filter(source_of, ALL_KERNELS.read_text().splitlines()))
    lines = sorted({*kept, *cached_lines()})
    for path, own in ((TRAINING_KERNELS, training), (ALL_KERNELS, lines)):
        path.write_text("".join(f"{line}\n" for line in own))
