"""A file for each system, with a line for each input: in the same order, or under the same keys."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from rerank.data import Inputs, Lists, Reading, Texts
from rerank.errors import RerankError, at_line
from rerank.formats.base import Format
from rerank.formats.check import Names
from rerank.formats.files import files_in, read_lines, system_names
from rerank.formats.lines import keyed, without_scores
from rerank.formats.outputs import FilePath
from rerank.formats.strays import without_named_strays


def read_systems(given: Sequence[FilePath]) -> Lists:
    reading = Reading(str(given[0]))
    paths = [file for path in given for file in without_named_strays(files_in(path), reading)]
    if not paths:
        raise RerankError(f"{given[0]} has no files")
    reading.files = list(map(str, paths))
    if list(map(str, given)) != reading.files:
        reading.guessed.add("systems")
    outputs = list(map(read_lines, paths))
    lists = _by_key(paths, outputs) or _by_line(paths, outputs)
    if lists.inputs.keys:
        reading.notes.append("the files join by the key on each line")
    inputs = replace(lists.inputs, systems=system_names(paths), reading=reading)
    return without_scores(replace(lists, inputs=inputs), reading.name)


def _by_line(paths: Sequence[FilePath], outputs: list[list[str]]) -> Lists:
    count = min(map(len, outputs))
    for path, lines in zip(paths, outputs, strict=True):
        if not count or "".join(lines[count:]).strip():  # An editor may leave blank lines.
            shortest = paths[list(map(len, outputs)).index(count)]
            raise RerankError(f"{path} has {len(lines):,} lines, but {shortest} has {count:,}")
    while count > 1 and not any(lines[count - 1].strip() for lines in outputs):
        count -= 1
    text = Texts.of(line for lines in outputs for line in lines[:count])
    systems, ids = np.divmod(np.arange(len(text)), count)
    return Lists.from_rows(ids, text, system=systems)


def _by_key(paths: Sequence[FilePath], outputs: list[list[str]]) -> Lists | None:
    """None unless the files have keys, and mostly the same ones."""
    found = [keyed([line.strip() for line in lines if line.strip()]) for lines in outputs]
    files = list(filter(None, found))
    keys = [set(own) for own, _ in files]
    sizes = [len(own) for own, _ in files]
    are_distinct = all(len(own) > 0.9 * size for own, size in zip(keys, sizes, strict=True))
    if 2 * len(files) <= len(found) or not are_distinct or max(sizes) < 2:
        return None
    if any(2 * len(own & keys[0]) <= min(len(own), len(keys[0])) for own in keys):
        return None
    for path, lines, own in zip(paths, outputs, found, strict=True):
        if own is None:
            raise RerankError(f"{path} has no key on some line, as the other systems' files have")
        seen: dict[str, int] = {}
        numbers = (number for number, line in enumerate(lines, start=1) if line.strip())
        for key, number in (
            zip(own[0], numbers, strict=True) if len(set(own[0])) < len(own[0]) else ()
        ):
            if seen.setdefault(key, number) != number:
                raise at_line(path, number, f"the key {key} is repeated")
    names = Names()
    ids = names.numbered(Texts.of(chain.from_iterable(own for own, _ in files)))
    text = Texts.of(chain.from_iterable(texts for _, texts in files))
    lists = Lists.from_rows(ids, text, system=np.arange(len(files)).repeat(sizes))
    return replace(lists, inputs=Inputs(keys=names.names))


FORMAT = Format(
    lambda paths, *_: iter([partial(read_systems, paths)]),
    options=("candidates",),
    joins=True,
    claims=lambda _: False,
    takes_folders=True,
)
