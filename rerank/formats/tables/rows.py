"""From some of a table's records to their rows, in any thread."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rerank.data import MAX_ID, MAX_MAGNITUDE, Sparse, Texts, offsets_of
from rerank.errors import Misread, RerankError, listed, option
from rerank.formats.check import Claims
from rerank.formats.tables.features import summaries
from rerank.formats.tables.grouping import SAMPLE_NUMBER
from rerank.formats.tables.names import ONLY, Key, dotted
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.values import (
    ABSENT,
    Cell,
    Fault,
    Values,
    as_number,
    as_prompt,
    as_text,
    as_verdict,
    child,
)
from rerank.formats.word_confidences import as_probabilities, packed
from rerank.runtime.hashing import number_keys

_LIMITS = {"length", "limit", "max_tokens", "max_output_tokens", "max_new_tokens", "max_length"}
_LIMITS |= {"model_length", "token_limit", "model_context_window_exceeded"}


class Part(NamedTuple):
    records: Values
    where: Callable[[int], str]  # The place of a record, for a message


@dataclass
class Rows:
    """Before their inputs and systems have numbers."""

    where: Callable[[int], str]
    sizes: np.ndarray  # [records]
    text: Texts
    dense: np.ndarray  # NaN where a value is null
    sparse: Sparse
    names: Texts | None = None
    systems: Texts | None = None
    word_confidences: Texts | None = None
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    ids: Texts | np.ndarray | None = None  # [records]
    are_numbers: bool = False  # Whether the ids are
    claims: dict[str, Claims] = field(default_factory=dict)


def rows_of(part: Part, roles: Roles) -> Rows:
    if roles.only:
        kept = np.flatnonzero([not roles.is_copy(record) for record in part.records.objects()])
        part = Part(part.records.take(kept), lambda index, where=part.where: where(kept[index]))  # type: ignore[misc]
    reader, keys = _Reader(part, roles), roles.of_row
    text = reader.of_rows(keys["text"], _texts, "text")
    rows = Rows(part.where, reader.sizes, text, reader.features(), reader.sparse())
    if keys.get("document", keys["text"]) != keys["text"]:
        rows.names = reader.of_rows(keys["document"], _keys, "document")
    if "gain" in keys:
        rows.extras["gain"] = reader.of_rows(keys["gain"], _gains, "gain")
    elif roles.shape.preferred:
        rows.extras["gain"] = np.array(
            [name == roles.shape.preferred for name in reader.names], float
        )
    if "cut_off" in keys:
        rows.extras["cut_off"] = reader.of_rows(keys["cut_off"], _cut_off)
    if "voter" in keys:
        rows.extras["voter"] = reader.of_rows(keys["voter"], _voters, "voter")
    if key := keys.get("word_confidences"):
        read = partial(_confidences, text, "word_confidences" not in roles.reading.guessed)
        rows.word_confidences = reader.of_rows(key, read, "word_confidences")
    if "system" in keys:
        rows.systems = reader.of_rows(keys["system"], _texts, "system")
    elif roles.are_systems:
        rows.systems = Texts.of(reader.names)
    if key := roles.of_record.get("id"):
        rows.ids = reader.of_records(key, _lines if roles.ids_are_lines else _keys, "id")
        if roles.grouping.is_numbered and isinstance(rows.ids, Texts):
            rows.ids = Texts.of(SAMPLE_NUMBER.sub("", id_) for id_ in rows.ids.strings())
        rows.are_numbers = not roles.ids_are_lines and _are_whole(part.records.at(key))
    for role in roles.of_record.keys() - {"id"}:
        convert: Any = _references if role == "reference" else _sources
        if role == "reference" and roles.references_are_places:
            convert = partial(_chosen, text, reader.sizes)
        rows.claims[role] = reader.of_records(roles.of_record[role], convert, role)
    return rows


class _Reader:
    """Finds the values under a key, and says where any fault in them is."""

    def __init__(self, part: Part, roles: Roles) -> None:
        self.part, self.roles, self.names = part, roles, list[str]()
        records, shape = part.records, roles.shape
        if shape.kind == "flat":
            self.rows, self.sizes = records, np.ones(len(records), np.int64)
        elif shape.kind in ("nested", "arrays"):
            self.rows, self.sizes = self.of_records(shape.container, self._items)
        else:
            named = list(map(shape.candidates, records.objects()))
            if not all(named):
                self.of_records(shape.container, partial(self._require_candidates, named))
            self.names = [name for name, _ in chain.from_iterable(named)]
            self.rows = Values([row for _, row in chain.from_iterable(named)])
            self.sizes = np.fromiter(map(len, named), np.int64, len(named))

    def of_records(self, key: Key, convert: Callable[[Values], Any], role: str = "") -> Any:
        try:
            return convert(self.part.records.at(key))
        except Fault as fault:
            raise self._error(fault.index, key, fault.cause, role) from None

    def of_rows(self, key: Key, convert: Callable[[Values], Any], role: str = "") -> Any:
        level = self.roles.levels[key]
        try:
            if level == "row":
                values = self.rows.at(key)
            elif level == "array":
                values = self.of_records(key, self._parallel, role)
            else:
                values = self.of_records(key, partial(self._repeated, role), role)
            return convert(values.or_null() if key in self.roles.optional else values)
        except Fault as fault:
            record = int(self.sizes.cumsum().searchsorted(fault.index, "right"))
            raise self._error(
                record, key or self.roles.shape.container, fault.cause, role
            ) from None

    def features(self) -> np.ndarray:
        dense, arrays = np.empty((len(self.rows), len(self.roles.features))), {}
        for number, feature in enumerate(self.roles.features.values()):
            key, summary = feature.key, feature.summary
            if not summary:
                convert = _numbers_or_nan if self.roles.takes_nan else _numbers
                dense[:, number] = self.of_rows(key, convert, "features")
            elif summary == "only":
                dense[:, number] = self.of_rows(key, _only_numbers, "features")
            else:
                if key not in arrays:
                    arrays[key] = self.of_rows(key, summaries, "features")
                dense[:, number] = arrays[key][summary]
        if self.roles.is_declared and type(self.rows) is Values:  # Arrow's schema sees to this.
            self._require_declared()
        return dense

    def sparse(self) -> Sparse:
        """Sparse features may first show in any row."""
        if "sparse" in self.roles.of_row:
            return self.of_rows(("sparse",), _sparse)
        rows = self.rows.objects() if type(self.rows) is Values else ()
        if any(isinstance(row, dict) and "sparse" in row for row in rows):
            self.roles.levels["sparse",] = "row"
            return self.of_rows(("sparse",), _sparse)
        return Sparse.empty(len(self.rows))

    def _require_declared(self) -> None:
        names = {feature.key[1] for feature in self.roles.features.values()}
        for index, row in enumerate(self.rows.objects()):
            if isinstance(own := child(row, "features"), dict) and not own.keys() <= names:
                record = int(self.sizes.cumsum().searchsorted(index, "right"))
                cause = f"the features differ from the first rows': {listed(self.roles.features)}"
                raise self._error(record, (), cause, "")

    def _items(self, lists: Values) -> tuple[Values, np.ndarray]:
        if type(lists) is Values and ABSENT in lists.objects():
            pairs = zip(self.part.records.objects(), lists.objects(), strict=True)
            lists = Values([None if x is ABSENT and self._failed(r) else x for r, x in pairs])
        return lists.items()

    def _require_candidates(self, named: list[list[Any]], held: Values) -> None:
        for index, (own, holder) in enumerate(zip(named, held.objects(), strict=True)):
            if (
                not own
                and holder
                and not self._failed(self.part.records.take(np.array([index])).objects()[0])
            ):
                raise Fault(index, "this record has none of the candidates' keys")

    def _failed(self, record: Any) -> bool:
        """A request that ended in an error has no candidates."""
        for name in (*self.roles.shape.container, ""):
            if isinstance(record, dict) and record.get("error"):
                return True
            record = child(record, name)
        return False

    def _parallel(self, lists: Values) -> Values:
        values, counts = self._items(lists)
        if (uneven := np.flatnonzero(counts != self.sizes)).size:
            index = uneven[0]
            raise Fault(index, f"has {counts[index]} values for {self.sizes[index]} candidates")
        return values

    def _repeated(self, role: str, values: Values) -> Values:
        if role in ("gain", "features") and self.sizes.max(initial=0) > 1:
            raise Fault(self.sizes.argmax(), "has one value for several candidates")
        return values.take(np.arange(len(values)).repeat(self.sizes))

    def _error(self, record: int, key: Key, cause: str, role: str) -> RerankError:
        message = ": ".join(filter(None, [self.part.where(record), dotted(key), cause]))
        if role not in self.roles.reading.guessed:
            return Misread(message) if ONLY in key else RerankError(message)
        choice = "features=A,B" if role == "features" else f"{role}=KEY"
        # More records cannot mend a value that is missing or misspelt.
        is_final = role != "id" and not cause.startswith(("has ", "expected one"))
        return Misread(f"{message}; {option('columns', choice)} chooses the {role}", is_final)


def _texts(values: Values) -> Texts:
    return values.texts()


def _numbers(values: Values) -> np.ndarray:
    return values.numbers()


def _numbers_or_nan(values: Values) -> np.ndarray:
    """pandas and NumPy leave NaN where a cell was empty."""
    try:
        return values.numbers()
    except Fault:
        return Values([None if str(x).lower() == "nan" else x for x in values.objects()]).numbers()


def _only_numbers(values: Values) -> np.ndarray:
    numbers = summaries(values)["only"]
    values.require(~np.isinf(numbers), "one number")
    return numbers


def _gains(values: Values) -> np.ndarray:
    try:
        gains = values.numbers()
    except Fault:
        gains = Values(list(map(as_verdict, values.objects()))).numbers()
    values.require(~np.isnan(gains), "a finite number")
    return gains


def _cut_off(values: Values) -> np.ndarray:
    reasons = values.or_null().texts()
    numbers, firsts = number_keys(reasons.hashes())
    return np.array([x.lower() in _LIMITS for x in reasons.take(firsts).strings()], float)[numbers]


def _voters(values: Values) -> np.ndarray:
    return values.or_null().texts().hashes()


def _confidences(text: Texts, is_named: bool, lists: Values) -> Texts:
    """NaN for a row that has none. Under a key that was guessed, those that do not fit are none."""
    values, counts = lists.or_null().items()
    offsets = offsets_of(list(map(len, map(str.split, text.strings()))))
    fits, numbers = counts == np.diff(offsets), np.full(offsets[-1], np.nan)
    numbers[fits.repeat(np.diff(offsets))] = as_probabilities(values.numbers())[fits.repeat(counts)]
    if is_named:
        lists.require(fits | (counts == 0), "a confidence for each word")
        lists.require(np.diff(offsets_of(np.isinf(numbers))[offsets]) == 0, "numbers from 0 to 1")
    return packed(np.where(np.isinf(numbers), np.nan, numbers), offsets)


def _sparse(values: Values) -> Sparse:
    rows = [dict(row) if isinstance(row, dict | list) else {} for row in values.objects()]
    rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
    for index, row in enumerate(rows):
        if not all(
            isinstance(v, int | float) and abs(v) <= MAX_MAGNITUDE and k.split() == [k]
            for k, v in row.items()
        ):
            raise Fault(index, "expected finite numbers, under names without spaces")
    return Sparse.of(rows)


def _lines(values: Values) -> np.ndarray:
    ids = values.numbers()
    values.require(
        ids == ids.round().clip(0, MAX_ID), "a line's number from 0, as the first ids are"
    )
    return ids.astype(np.int64)


def _keys(values: Values) -> Texts:
    keys = values.texts()
    values.require(keys.offsets[1:] - keys.offsets[:-1] > 1, "a name")
    return keys


def _are_whole(values: Values) -> bool:
    if hasattr(values, "kind"):
        return values.kind in ("int", "uint")
    return set(map(type, values.objects())) == {int}


def _sources(values: Values) -> Claims:
    if not values.are_texts():
        objects = values.or_null().objects()
        values = Values([x if (text := as_prompt(x)) is None else text for x in objects])
    return Claims(values.texts(), np.arange(len(values) + 1))


def _chosen(choices: Texts, sizes: np.ndarray, values: Values) -> Claims:
    places = np.array([as_number(Cell(as_text(x))) for x in values.objects()], np.float64)
    values.require((places == places.round().clip(0, sizes - 1)), "the place of a choice, from 0")
    rows = offsets_of(sizes)[:-1] + places.astype(np.int64)
    return Claims(choices.take(rows), np.arange(len(rows) + 1))


def _references(values: Values) -> Claims:
    """A null or an empty cell is no reference, where an empty string is one."""
    if values.are_texts():
        return Claims(values.texts(), np.arange(len(values) + 1))
    own = [x if isinstance(x, list) else [x] for x in values.or_null().objects()]
    own = [
        [x for x in items if x is not None and x == x and (x or type(x) is not Cell)]
        for items in own
    ]
    offsets = offsets_of(list(map(len, own)))
    try:
        return Claims(Values(list(chain.from_iterable(own))).texts(), offsets)
    except Fault as fault:
        raise Fault(int(offsets.searchsorted(fault.index, "right")) - 1, fault.cause) from None
