"""A file for each system, with a line for each input."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os.path import commonprefix
from pathlib import Path

import numpy as np

from rerank.data import Inputs, Lists, Texts
from rerank.errors import RerankError
from rerank.formats.base import Format
from rerank.formats.files import read_lines, uncompressed_name
from rerank.formats.outputs import FilePath


def system_names(paths: Sequence[FilePath]) -> list[str]:
    """Each file's stem. Dotted parts that all share drop, so `dev.A.en` matches `test.A.en`."""
    stems = [re.sub(r"(?<=.)\.[A-Za-z]{1,5}$", "", uncompressed_name(path)) for path in paths]
    if len(set(stems)) < len(stems):
        stems = list(map(uncompressed_name, paths))
    if len(set(stems)) < len(stems):
        stems = [Path(path).absolute().parent.name for path in paths]
    if len(set(stems)) < len(stems):
        raise RerankError("each system's file needs a name of its own")
    parts = [re.split(r"\.(?!\d+(?![a-zA-Z]))", stem) for stem in stems]
    for _ in range(2 * (len(parts) > 1)):
        shared = min(len(commonprefix(parts)), min(map(len, parts)) - 1)  # noqa: RUF071 (of words)
        parts = [words[shared:][::-1] for words in parts]
    return [re.sub(r"\s", "_", ".".join(words)) for words in parts]


def files_in(path: FilePath) -> list[FilePath]:
    """A folder's files, or the file itself."""
    return [*sorted(Path(path).glob("[!.]*"))] if Path(path).is_dir() else [path]


def read_systems(given: Sequence[FilePath]) -> Lists:
    paths = [file for path in given for file in files_in(path)]
    outputs = list(map(read_lines, paths))
    count = min(map(len, outputs), default=0)
    for path, lines in zip(paths, outputs, strict=True):
        if not count or "".join(lines[count:]).strip():  # An editor may leave blank lines.
            shortest = paths[list(map(len, outputs)).index(count)]
            raise RerankError(f"{path} has {len(lines):,} lines, but {shortest} has {count:,}")
    if not paths:
        raise RerankError(f"{given[0]} has no files")
    while count > 1 and not any(lines[count - 1].strip() for lines in outputs):
        count -= 1
    text = Texts.of(line for lines in outputs for line in lines[:count])
    systems, ids = np.divmod(np.arange(len(text)), count)
    return replace(
        Lists.from_rows(ids, text, system=systems), inputs=Inputs(systems=system_names(paths))
    )


FORMAT = Format(
    lambda paths, *_: iter([partial(read_systems, paths)]),
    options=("candidates",),
    joins=True,
    claims=lambda _: False,
)
