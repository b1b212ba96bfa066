"""The check for a folder of systems: none is the references, the source or an earlier output."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rerank.data import Lists, Reading, Texts, first_equal
from rerank.errors import Misread
from rerank.formats.outputs import FilePath, is_same

log = logging.getLogger("rerank")

_NO_SYSTEM = re.compile(
    r"(?i)(.*\.)?(refs?[-_]?[a-d\d]?|references?\d?|gold|src|sources?|readme|license|qrels?)(\..*)?"
)
_SENTENCE_BYTES = 12  # Shorter texts, such as answers, are often equal by chance.
_FEWEST_LISTS, _FEWEST_OTHERS = 10, 3


def without_named_strays(files: list[FilePath], reading: Reading) -> list[FilePath]:
    strays = [file for file in files if _NO_SYSTEM.fullmatch(Path(file).name)]
    if 2 * len(strays) > len(files) or len(files) < 2:  # The word is then in all their names.
        return files
    reading.notes += [f"{file} is left out, as its name is no system's" for file in strays]
    return [file for file in files if file not in strays]


def without_strays(lists: Lists) -> Lists:
    """Without a file of a folder that repeats the source, or only ever repeats other files."""
    reading = lists.inputs.reading
    if not (reading and "systems" in reading.guessed and _are_sentences(lists)):
        return lists
    strays = {}
    if lists.inputs.source is not None:
        strays = dict.fromkeys(_equal_to(lists, lists.source()), "is the source")
    if not strays:
        strays = dict.fromkeys(_picks(lists), "only repeats other files' lines, as an output does")
    systems = lists.extras["system"]
    if not strays or len(strays) == len(lists.inputs.systems):
        return lists
    for system, cause in strays.items():
        reading.notes.append(f"{reading.files[system]} is left out, as it {cause}")
        log.warning("%s", reading.notes[-1])
    kept = [number for number in range(len(reading.files)) if number not in strays]
    reading.files = [reading.files[number] for number in kept]
    inputs = replace(lists.inputs, systems=[lists.inputs.systems[number] for number in kept])
    extras = {**lists.extras, "system": np.searchsorted(kept, systems)}
    return replace(lists, inputs=inputs, extras=extras).take(np.flatnonzero(np.isin(systems, kept)))


def require_no_reference(
    lists: Lists, references: Sequence[Texts], given: Sequence[object]
) -> None:
    """`given` are the references' files. Features may hold the system, so it cannot just drop."""
    reading = lists.inputs.reading
    if not (reading and "system" in lists.extras and not reading.plan):
        return
    paths = [path for path in given if isinstance(path, str | Path)][: len(references)]
    found = [file for file in reading.files if any(is_same(file, path) for path in paths)]
    if "systems" in reading.guessed and _are_sentences(lists):
        for lines in references:
            found += [reading.files[system] for system in _equal_to(lists, lines.take(lists.ids))]
    if found:
        advice = "name the systems' files without it"
        raise Misread(f"{found[0]} holds the references, so it is no system; {advice}", True)


def _are_sentences(lists: Lists) -> bool:
    return len(lists.text.data) > _SENTENCE_BYTES * lists.rows


def _equal_to(lists: Lists, lines: Texts) -> list[int]:
    """The systems that have each list's line."""
    differs = lists.text.hashes() != lines.hashes().repeat(lists.sizes)
    equal = np.bincount(lists.extras["system"], ~differs)
    return np.flatnonzero(equal == len(lists)).tolist()


def _picks(lists: Lists) -> list[int]:
    """The one system, if there is one, that has no line of its own and is no other's copy."""
    count, hashes = len(lists.inputs.systems), lists.text.hashes()
    if len(lists) < _FEWEST_LISTS or count <= _FEWEST_OTHERS or lists.rows != count * len(lists):
        return []
    firsts = first_equal(hashes, lists.offsets)
    is_own = np.bincount(firsts)[firsts] == 1
    repeating = np.flatnonzero(np.bincount(lists.extras["system"], is_own) == 0).tolist()
    return repeating if len(repeating) == 1 else []
