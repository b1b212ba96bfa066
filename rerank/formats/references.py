"""Files with a line for each input: references, the source, and labels."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from rerank.data import Inputs, Lists, Texts
from rerank.errors import RerankError, at_line, listed
from rerank.formats.files import display_name, read_lines
from rerank.formats.keyed import in_order_of
from rerank.formats.outputs import FilePath

log = logging.getLogger("rerank")

Lines = FilePath | Sequence[str]  # A file, or its lines
ReferencesLike = FilePath | Sequence[Lines]  # The same, or a list with one for each reference

# A decoder may fail on a few inputs. If more at the end have no list, the files do not match.
_MOST_UNANSWERED = 0.05


def several(given: Any, what: str) -> list[Any]:
    items = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not items:
        raise RerankError(f"no {what} was given")
    return items


def as_lines(lines: Lines) -> list[str]:
    return read_lines(lines) if isinstance(lines, str | os.PathLike) else list(lines)


class NamedLines(list[str]):
    """Lines that have been read, and still know from where."""

    def __init__(self, lines: Lines, fallback: str) -> None:
        super().__init__(as_lines(lines))
        self.name, self.is_file = name_of(lines, fallback), isinstance(lines, str | os.PathLike)


def name_of(lines: object, fallback: str) -> str:
    if isinstance(lines, NamedLines):
        return lines.name
    return display_name(lines) if isinstance(lines, str | os.PathLike) else fallback


def as_aligned_lines(source: Lines, inputs: int) -> list[str]:
    """A line for each input. Blank lines that an editor left after the last input drop."""
    lines = as_lines(source)
    while len(lines) > inputs and not lines[-1].strip():
        lines.pop()
    return lines


def check_count(last: int, count: int, name: str) -> None:
    if last >= count or count - 1 - last > max(1, _MOST_UNANSWERED * count):
        raise RerankError(f"{name} has {count} lines, but the lists' ids run from 0 to {last}")


def as_inputs(source: Lines | None, domains: Lines | None) -> Inputs:
    lines = None if source is None else as_lines(source)
    labels = None if domains is None else [label.strip() for label in as_lines(domains)]
    name, source_name = name_of(domains, "domains"), name_of(source, "the source")
    if lines is not None and labels is not None:
        count = min(len(lines), len(labels))
        if any(line.strip() for line in lines[count:] + labels[count:]):
            raise RerankError(f"{name} has {len(labels)} lines, but {source_name} has {len(lines)}")
        lines, labels = lines[:count], labels[:count]
    return Inputs(lines, labels, name, source_name)


def with_inputs(lists: Lists, inputs: Inputs, *, whole: bool = True) -> Lists:
    """Attach the source and labels. `whole` is false for a block of a longer file."""
    if inputs.source is None and inputs.labels is None:
        return lists
    source, labels = inputs.source, inputs.labels
    if (keys := lists.inputs.keys) is not None:
        source = source and in_order_of(keys, source, inputs.source_file, is_ordered(lists))
        labels = labels and in_order_of(keys, labels, inputs.labels_file, is_ordered(lists))
    elif whole or lists.ids[-1] >= (inputs.count or 0):
        require_lines(last_id(lists), inputs)
    names = {"labels_file": inputs.labels_file, "source_file": inputs.source_file}
    source = lists.inputs.source if source is None else source
    return replace(lists, inputs=replace(lists.inputs, source=source, labels=labels, **names))  # type: ignore[arg-type]


def is_ordered(lists: Lists) -> bool:
    """Whether the inputs' order can match them to lines without keys."""
    return not (lists.inputs.reading and lists.inputs.reading.is_shuffled)


def last_id(lists: Lists) -> int:
    return (lists.inputs.size or int(lists.ids[-1]) + 1) - 1


def require_lines(last: int, inputs: Inputs) -> None:
    for column, name in ((inputs.source, inputs.source_file), (inputs.labels, inputs.labels_file)):
        if column is not None:
            check_count(last, len(as_aligned_lines(column, last + 1)), name)


def read_references(references: ReferencesLike) -> list[NamedLines]:
    given = several(references, "reference")
    are_strings = not isinstance(references, str) and all(isinstance(item, str) for item in given)
    if are_strings and not all(os.path.exists(item) or item == "-" for item in given):  # noqa: PTH110
        return [NamedLines(given, "the list of references, which are not all names of files,")]
    return [_spoken(NamedLines(item, f"reference {n}")) for n, item in enumerate(given, start=1)]


def _spoken(lines: NamedLines) -> NamedLines:
    """A manifest, as NeMo's, has a JSON object on each line, with the reference as its `text`."""
    if lines.is_file and lines and re.fullmatch(r'\s*\{\s*".*\}\s*', lines[0]):
        for index, line in enumerate(lines):
            try:
                lines[index] = line.strip() and msgspec.json.decode(line, type=_Manifest).text
            except msgspec.DecodeError as error:
                cause = f"these references are JSON, so each needs a text ({error})"
                raise at_line(lines.name, index + 1, cause) from None
    return lines


class _Manifest(msgspec.Struct):
    text: str


def as_references(
    references: ReferencesLike,
    inputs: int,
    keys: Sequence[str] | None = None,
    by_position: bool = True,
) -> tuple[list[Texts], str]:
    """References of equal length, and a name for them."""
    files = read_references(references)
    columns = [as_aligned_lines(file, inputs) for file in files]
    if keys is not None:
        columns = [in_order_of(keys, file, file.name, by_position) for file in files]
        if (others := len(columns[0]) - len(keys)) > max(1, _MOST_UNANSWERED * len(columns[0])):
            log.warning("%d keys of %s have no list, and are left out", others, files[0].name)
            columns = [lines[: len(keys)] for lines in columns]
    for file, lines in zip(files, columns, strict=True):
        if len(lines) != len(columns[0]):
            counts = f"{len(lines)} lines, but {files[0].name} has {len(columns[0])}"
            raise RerankError(f"{file.name} has {counts}")
    return list(map(Texts.of, columns)), files[0].name


def references_for(
    ids: np.ndarray,
    references: ReferencesLike,
    keys: Sequence[str] | None = None,
    last: int = 0,
    by_position: bool = True,
) -> list[Texts]:
    last = max(last, int(ids[-1]))
    texts, name = as_references(references, last + 1, keys, by_position)
    count = len(texts[0])
    check_count(last, count, name)
    if count > len(ids):
        missing = np.setdiff1d(np.arange(count), ids)
        message = "%d of %d inputs have no list%s"
        log.warning(message, len(missing), count, "" if keys else f": ids {listed(missing)}")
    return texts
