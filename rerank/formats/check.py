"""The one check between every reader and the lists.

What would corrupt a result is checked on every block, whatever its format. What is only unlikely,
such as lists of one row, judges only what was guessed, and only once the whole input is seen. A
guess that fails raises `Misread`, upon which a table's roles are chosen again from all its records.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from rerank.data import (
    MAX_MAGNITUDE,
    MISSING,
    Lists,
    Reading,
    Sparse,
    Texts,
    first_equal,
    offsets_of,
    owners,
)
from rerank.errors import Misread, RerankError, listed, option, quoted
from rerank.formats.files import system_names
from rerank.runtime.hashing import number_keys

log = logging.getLogger("rerank")

_MOST = 0.9  # The share of lists that shows a rule
_MANY_LISTS = 20
_ODD = 0x2545F4914F6CDD1D
_UNLIKELY = {
    "id": "each list has one row",
    "text": "all the rows of each list have the same text",
    "gain": "the gain never differs within a list",
}


class Check:
    """For one pass over an input. Its blocks hold whole lists, and may come from any thread."""

    def __init__(self, is_quiet: bool = False) -> None:
        self.is_quiet = is_quiet
        self.reading: Reading | None = None
        self.confirmed: set[str] = set()  # The guesses that some list bears out
        self.nulls: list[tuple[str, int]] = []

    def whole(self, lists: Lists) -> Lists:
        lists = self.block(_with_files_as_systems(lists))
        self.finish()
        return lists

    def block(self, lists: Lists) -> Lists:
        require_distinct_documents(lists)
        if (reading := lists.inputs.reading) is None:
            return lists
        self.reading = reading
        for role in reading.doubts - self.confirmed:
            if _bears_out(lists, role):
                self.confirmed.add(role)
        if reading.plan and np.isnan(lists.dense.sum()):
            lists = self.without_nulls(lists)
        return _in_order(lists, reading.order) if reading.order else lists

    def finish(self) -> None:
        if (reading := self.reading) is None or self.is_quiet:
            return
        for role in sorted(reading.doubts - self.confirmed, key=list(_UNLIKELY).index)[:1]:
            key = reading.roles[role][0]
            advice = f"if that is right, say so with {option('columns', f'{role}={key}')}"
            raise Misread(f"{reading.name}: by {key}, {_UNLIKELY[role]}; {advice}")
        nulls = Counter[str]()
        for label, rows in self.nulls:
            nulls[label] += rows
        if nulls:
            counts = listed(f"{label} ({rows:,})" for label, rows in nulls.items())
            reading.notes.append(f"each empty cell takes its list's mean, and is marked: {counts}")
        if log.isEnabledFor(logging.INFO) and (summary := reading.summary()):
            log.info("%s: %s", listed(reading.files or [reading.name], 1), summary)

    def without_nulls(self, lists: Lists) -> Lists:
        """A list with no value at all takes 0."""
        is_null, starts = np.isnan(lists.dense), lists.offsets[:-1]
        sums = np.add.reduceat(np.where(is_null, 0, lists.dense), starts)
        means = sums / np.add.reduceat(~is_null, starts, dtype=np.int64).clip(min=1)
        dense = np.where(is_null, means.repeat(lists.sizes, axis=0), lists.dense)
        columns = np.flatnonzero(is_null.any(axis=0))
        labels, is_null = [list(lists.layout)[column] for column in columns], is_null[:, columns]
        self.nulls += zip(labels, is_null.sum(axis=0).tolist(), strict=True)
        entries = np.nonzero(is_null)[1].astype(np.int32)
        names = [label + MISSING for label in labels]
        marks = Sparse(offsets_of(is_null.sum(axis=1)), entries, np.ones(len(entries)), names)
        return replace(lists, dense=dense, sparse=lists.sparse.beside(marks))


def _bears_out(lists: Lists, role: str) -> bool:
    if role == "id":
        return lists.rows > len(lists)
    values = lists.text.hashes() if role == "text" else lists.extras["gain"]
    return bool((values != values[lists.offsets[:-1]].repeat(lists.sizes)).any())


def require_distinct_documents(lists: Lists, always: bool = False) -> None:
    """Unless `always`, only where rows surely have names. SVMlight's comments may be anything."""
    if not always and lists.names is None and (lists.has_text or lists.absent_is_zero):
        return
    documents, reading = lists.documents(), lists.inputs.reading
    repeated = np.flatnonzero(
        first_equal(documents.hashes(), lists.offsets) < np.arange(lists.rows)
    )
    if not repeated.size:
        return
    key = lists.keys()[int(lists.offsets.searchsorted(repeated[0], "right")) - 1]
    cause = (
        f"the document {quoted(documents[repeated[0]])} comes twice in the list of {quoted(key)}"
    )
    cause = f"{reading.name}: {cause}" if reading else cause
    if reading and "document" in reading.guessed and not always:
        raise Misread(f"{cause}; if these are no names, use {option('columns', 'document=')}")
    raise RerankError(cause)


def require_finite(lists: Lists, name: str) -> Lists:
    """For lists that no parser of ours has seen."""
    if not isinstance(lists, Lists):
        raise RerankError(f"{name}: a format must give Lists, not {type(lists).__name__}")
    numbers = lists.dense, lists.sparse.values, lists.extras.get("gain", 0)
    if not all((np.abs(values) <= MAX_MAGNITUDE).all() for values in numbers):
        raise RerankError(f"{name}: features and gains must be finite")
    return lists


def _in_order(lists: Lists, by: str) -> Lists:
    """Documents rank by their scores, as in trec_eval, or by their ranks. The order of a chosen
    and a rejected text would give the answer away, so their hashes order them."""
    if by == "text":
        mixed = lists.text.hashes() * _ODD  # Or else the order of like texts would be alike
        return _taken(lists, np.lexsort((mixed, owners(lists.offsets))))
    values = lists.dense[:, list(lists.layout).index(by)]
    values = -values if by.lower() == "score" else values
    rows = np.lexsort((values, owners(lists.offsets)))
    if by.lower() == "score" and (np.diff(values[rows]) == 0).any():
        by_name = np.unique(np.array(lists.documents().strings()), return_inverse=True)[1]
        rows = np.lexsort((-by_name, values, owners(lists.offsets)))
    return _taken(lists, rows)


def _taken(lists: Lists, rows: np.ndarray) -> Lists:
    if (np.diff(rows) > 0).all():
        return lists
    extras = {"place": np.arange(lists.rows), **lists.extras}
    return replace(lists, extras=extras).take(rows)


def _with_files_as_systems(lists: Lists) -> Lists:
    """Tables that each answer nearly every input, and equally often, are the outputs of systems.
    Shards are not."""
    reading = lists.inputs.reading
    if not reading or len(reading.file_rows) < 2 or len(lists.inputs.systems) > 1:
        return lists
    places, width = lists.extras.get("place", np.arange(lists.rows)), len(reading.file_rows)
    files = np.cumsum(reading.file_rows).searchsorted(places, "right")
    counts = np.bincount(owners(lists.offsets) * width + files, minlength=len(lists) * width)
    counts = counts.reshape(len(lists), width)
    is_even = (counts == counts.max(axis=0)).sum() >= _MOST * np.count_nonzero(counts)
    is_shared = np.median(np.count_nonzero(counts, axis=1)) > width / 2
    if not (is_even and is_shared) or "system" in reading.roles.keys() - reading.guessed:
        return lists
    try:
        inputs = replace(lists.inputs, systems=system_names(reading.files))
    except RerankError:  # One file twice
        return lists
    reading.roles["system"] = "each file", "the files answer the same inputs"
    return replace(lists, inputs=inputs, extras={**lists.extras, "system": files})


class Names:
    """Numbers for names, in order of appearance."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)
        self.numbers = dict(zip(self.names, count()))

    def numbered(self, names: Texts) -> np.ndarray:
        local, firsts = number_keys(names.hashes())
        distinct = (names if len(firsts) == len(names) else names.take(firsts)).strings()
        new = [name for name in distinct if name not in self.numbers]
        self.numbers.update(zip(new, count(len(self.names))))
        self.names += new
        return np.array(list(map(self.numbers.get, distinct)), np.int64)[local]


@dataclass
class Claims:
    """What each record says that its input's source is, or its references."""

    texts: Texts
    offsets: np.ndarray  # [records + 1], into `texts`

    def __post_init__(self) -> None:
        # A record's digest is 0 if it has no text, 1 if it has only empty ones, and else even.
        is_filled = self.texts.offsets[1:] - self.texts.offsets[:-1] > 1
        totals = offsets_of(self.texts.hashes() * 2 * is_filled)[self.offsets]
        sums = totals[1:] - totals[:-1]
        self.digests = sums + ((sums == 0) & (self.offsets[1:] > self.offsets[:-1]))

    def lists(self, records: Iterable[int]) -> list[list[str]]:
        lines = (range(self.offsets[record], self.offsets[record + 1]) for record in records)
        return [list(map(self.texts.__getitem__, own)) for own in lines]


class Register:
    """An id has one source and one set of references, whichever of its records give them."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.source: list[str] = []
        self.targets: list[list[str]] = []
        self.digests: dict[str, np.ndarray] = {}

    def confirm(
        self,
        role: str,
        ids: np.ndarray,
        claims: Claims,
        where: Callable[[int], str],
        keys: Sequence[str] = (),
    ) -> None:
        known, size = self.digests.get(role), max(len(keys), int(ids.max(initial=-1)) + 1)
        if known is None or len(known) < size:
            known = np.zeros(2 * size, np.int64) if known is None else np.pad(known, (0, size))
            self.digests[role] = known
        held: list[Any] = self.source if role == "source" else self.targets
        if len(ids) == size - len(held) and ids.tolist() == list(
            range(len(held), size)
        ):  # Each record is a new input.
            known[ids] = claims.digests
            held += claims.texts.strings() if role == "source" else claims.lists(range(len(ids)))
            return
        held += ["" if role == "source" else []] * (size - len(held))
        digests, before = claims.digests, known[ids]
        strengths = _strength(digests)
        news = np.flatnonzero(strengths > _strength(before))
        if news.size:
            news = news[np.argsort(-strengths[news], kind="stable")]
            news = news[number_keys(ids[news])[1]]
            known[ids[news]] = digests[news]
            for id_, texts in zip(ids[news].tolist(), claims.lists(news.tolist()), strict=True):
                held[id_] = texts[0] if role == "source" else texts
        if (others := np.flatnonzero((strengths == 2) & (digests != known[ids]))).size:
            id_ = int(ids[others[0]])
            cause = f"the input {quoted(keys[id_]) if keys else id_} had another {role} before"
            advice = f"{option('columns', 'id=KEY')} names another id" * bool(self.reading.plan)
            is_named = not self.reading.guessed & {"id", role}
            message = "; ".join(filter(None, [f"{where(others[0])}: {cause}", advice]))
            raise Misread(message, is_final=is_named)


def _strength(digests: np.ndarray) -> np.ndarray:
    return np.minimum(digests.view(np.uint64), 2).astype(np.int64)


# The same rules, for the values in a sample of records


def is_constant(values: Iterable[Any], ids: Iterable[Any]) -> bool:
    """Whether no list has two values. A null or an empty one is none."""
    filled = [id_ for id_, value in set(zip(ids, values, strict=True)) if value not in (None, "")]
    return len(filled) == len(set(filled))


def are_distinct(values: Sequence[Any], ids: Iterable[Any]) -> bool:
    return len(set(zip(ids, values, strict=True))) == len(values)


def is_worth_ranking(ids: Sequence[Any], is_first: bool) -> bool:
    """The first proposal needs one list of several rows. To replace it, most must be such."""
    sizes = Counter(ids).values()
    if is_first:
        return len(sizes) < len(ids) or len(ids) == 1
    return 2 * sum(size > 1 for size in sizes) >= len(sizes)


def repeat_length(runs: Sequence[tuple[Any, int]]) -> int | None:
    """Whether equal sources are different inputs, given each run of records with its length.

    None if they are not; else the records of each input, or 0 if nothing shows that.
    """
    visits, lengths = Counter(id_ for id_, _ in runs), Counter(length for _, length in runs)
    if len(visits) == len(runs) and (len(lengths) == 1 or len(runs) < _MANY_LISTS):
        return None
    single = list(visits.values()).count(1) / len(visits)
    [(usual, times)] = lengths.most_common(1)
    if usual == 1 or single <= 1 / 2:
        return None
    is_regular = times >= _MOST * len(runs) and all(length % usual == 0 for length in lengths)
    if is_regular:
        return usual
    return 0 if len(visits) >= _MANY_LISTS and _MOST <= single < 1 else None
