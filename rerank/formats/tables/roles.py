"""Which key of a table's records holds what: the user says, or names propose and values confirm.

A sample that is not the whole input can show that a proposal corrupts the lists, but not that it is
unlikely. That is left as a doubt, which the check settles once it has seen every list.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, repeat
from operator import eq
from typing import Any, NamedTuple

from rerank.data import MAX_ID, Reading
from rerank.errors import Misread, RerankError
from rerank.formats.check import are_distinct, is_constant
from rerank.formats.tables.features import Feature, features_of
from rerank.formats.tables.grouping import Grouping, grouping_of
from rerank.formats.tables.names import (
    DOCUMENTS,
    DOUBTFUL_GAINS,
    DOUBTFUL_REFERENCES,
    GENERATED,
    Key,
    dotted,
    is_within,
    name_of,
    proposals,
)
from rerank.formats.tables.sample import Field, Fields, Finder, Level, fields_of
from rerank.formats.tables.shapes import Shape, are_places, shape_of, sizes_of
from rerank.formats.tables.values import ABSENT, Cell, Values, as_text, as_verdict, value_at

_SHAPES = {
    "flat": "a record for each candidate",
    "nested": "candidates in a list of objects",
    "arrays": "candidates in parallel arrays",
    "keyed": "candidates keyed by name",
    "wide": "a column for each candidate",
}


class Sample(NamedTuple):
    records: list[Any]
    in_first_file: int
    is_whole: bool


@dataclass
class Roles:
    shape: Shape
    grouping: Grouping
    of_record: dict[str, Key] = field(default_factory=dict)  # id, reference, source
    # text, document, gain, system, cut_off, sparse
    of_row: dict[str, Key] = field(default_factory=dict)
    features: dict[str, Feature] = field(default_factory=dict)
    levels: dict[Key, Level] = field(default_factory=dict)  # Of each key that a row has
    optional: set[Key] = field(default_factory=set)  # Features that some records do without
    is_declared: bool = False  # Whether the features stand under a `features` key
    ids_are_lines: bool = False  # Whether ids count the lines of other files
    references_are_places: bool = False  # Whether they count a question's choices from 0
    are_systems: bool = False  # Whether the names of keyed or wide candidates are systems
    keys: Sequence[str] = ()  # The inputs in order, where that is not the order of the records
    only: tuple[Key, Any] | None = None  # A field and its value, in the records that are no copies
    reading: Reading = field(default_factory=Reading)

    @property
    def parallel(self) -> list[Key]:
        """All the arrays with a value for each candidate."""
        return [self.shape.container, *(k for k, level in self.levels.items() if level == "array")]

    def row_keys(self) -> list[Key]:
        return [*self.of_row.values(), *(feature.key for feature in self.features.values())]

    def record_keys(self) -> list[Key] | None:
        """What is read of a record; None if that may be anything."""
        if self.shape.kind in ("keyed", "wide") or self.only:
            return None
        container = self.shape.container
        of_rows = [(*container, *k) if self.levels[k] == "row" else k for k in self.row_keys()]
        return [*self.of_record.values(), *of_rows]

    def reads(self, name: str) -> bool:
        keys = self.record_keys()
        return keys is None or (name,) in (key[:1] for key in keys)

    def is_copy(self, record: Any) -> bool:
        return self.only is not None and value_at(record, self.only[0]) != self.only[1]


def roles_of(sample: Sample, columns: Sequence[str], name: str) -> Roles:
    records = sample.records
    if not records or not all(isinstance(record, dict) for record in records):
        raise RerankError(
            f"{name}: expected records with named fields" if records else f"{name} has no rows"
        )
    finder, outer = Finder(columns, name, sample.is_whole), fields_of(records)
    shape = shape_of(records, outer, finder, _has_repeats(outer))
    held = _candidates(records, shape)
    rows, sizes = list(chain.from_iterable(held)), list(map(len, held))
    if not rows:
        raise Misread(f"{name} has no candidates")
    inner = outer if shape.kind == "flat" else _row_fields(rows, sizes, outer, shape)
    if shape.kind != "flat":
        outer = {k: v for k, v in outer.items() if _is_outside(k, shape, inner, held, records)}
    else:
        _find_target_as_text(outer, finder)
    grouping = grouping_of(records, outer, finder, sizes, shape.kind == "flat")
    roles = Roles(shape, grouping, {"id": grouping.key} if grouping.key else {})
    if shape.kind != "flat":
        roles.only = _originals(held, outer, grouping.ids)
    ids = list(chain.from_iterable(map(repeat, grouping.ids, sizes)))
    _find_text(roles, rows, inner, ids, finder)
    _find_gain(roles, rows, inner, outer, ids, finder)
    _find_others(roles, rows, inner, ids, finder)
    used = {*roles.of_row.values()} if shape.kind == "flat" else set()
    if shape.kind == "nested":
        _require_one_input(held, inner, roles, finder)
        outer |= _shared(held, inner, roles.of_row.values(), shape)
    _find_inputs(roles, records, {k: v for k, v in outer.items() if k not in used}, finder)

    if shape.kind == "arrays" and name_of(shape.container) == "choices":
        key = roles.of_record.get("reference")
        roles.references_are_places = key is not None and _are_places(outer[key], held)

    used = {*roles.of_row.values()}
    used |= {
        k for k in roles.of_record.values() if k in outer and inner.get(k, outer[k]).level != "row"
    }
    used |= {*roles.of_record.values()} if shape.kind == "flat" else set()
    first_rows = sum(sizes[: sample.in_first_file])
    roles.features, left, roles.is_declared = features_of(inner, rows, used, finder, first_rows)
    roles.levels = {key: own.level for key, own in inner.items()}
    _find_optional(roles, rows[:first_rows], inner)
    if shape.kind in ("keyed", "wide") and not (shape.is_pair or "system" in finder.obeyed):
        names = {name for record in records for name, _ in shape.candidates(record)}
        roles.are_systems = "system" not in roles.of_row and not are_places(list(names))
    if grouping.key and shape.kind == "flat" and roles.of_record.keys() == {"id"}:
        roles.ids_are_lines = _are_lines(outer[grouping.key])
    roles.reading = _reading(roles, finder, left, inner)
    if grouping.key and name_of(grouping.key) == "custom_id":
        _order_batch(roles, finder)
    return roles


def _find_target_as_text(fields: Fields, finder: Finder) -> None:
    """A `target` that differs among one source's records is a translation, if nothing else is."""
    targets = [
        key for key in (("target",), ("tgt",)) if key in fields and key[0] not in finder.taken
    ]
    if not targets or "text" in finder.given or proposals("text", tuple(fields)):
        return
    for source, *_ in proposals("source", tuple(fields))[:1]:
        if not is_constant(fields[targets[0]].spelt(), fields[source].spelt()):
            finder.given["text"] = targets[0][0]
            finder.taken.add(targets[0][0])
        elif not finder.is_whole:
            raise Misread(f"{finder.table}: no key looks like the text")


def _require_one_input(held: list[list[Any]], inner: Fields, roles: Roles, finder: Finder) -> None:
    """A list of objects that each have their own question is no list of candidates."""
    if "candidates" in finder.obeyed or not (keys := proposals("reference", tuple(inner))):
        return
    ids = [number for number, rows in enumerate(held) for _ in rows]
    for key in chain(*keys):
        own = inner[key]
        is_sure = name_of(key) not in DOUBTFUL_REFERENCES and own.level == "row" and own.are_texts()
        if is_sure and key not in roles.of_row.values() and not is_constant(own.spelt(), ids):
            container = roles.shape.container
            cause = f"the objects in {dotted(container)} differ in their {dotted(key)}"
            raise finder.unclear(f"{cause}, so they may be inputs", "candidates", container)


def _shared(held: list[list[Any]], inner: Fields, used: Collection[Key], shape: Shape) -> Fields:
    """What all of a record's candidates repeat may be its source or reference."""
    ids = [number for number, rows in enumerate(held) for _ in rows]
    usual = chain(*proposals("source", tuple(inner)), *proposals("reference", tuple(inner)))
    keys = (key for key in usual if key not in used and inner[key].level == "row")
    is_long = max(map(len, held)) > 1
    return {
        (*shape.container, "0", *key): Field.of([value_at(rows[:1], ("0", *key)) for rows in held])
        for key in keys
        if is_long
        and name_of(key) not in ("answer", "label")
        and is_constant(inner[key].spelt(), ids)
    }


def _are_places(references: Field, held: list[list[Any]]) -> bool:
    pairs = list(zip(references.spelt(), held, strict=True))
    are_places = all(place.isdecimal() and int(place) < len(rows) for place, rows in pairs if place)
    return are_places and 2 * sum(place in rows for place, rows in pairs) < len(pairs)


def _has_repeats(fields: Fields) -> bool:
    keys = chain(*proposals("id", tuple(fields)), *proposals("source", tuple(fields)))
    counts = [len(set(fields[key].spelt())) for key in keys if fields[key].are_scalars()]
    records = max((len(own.values) for own in fields.values()), default=0)
    return any(count < records and (count > 1 or len(counts) == 1) for count in counts) and (
        min(counts) > 1 or max(counts) < records
    )


def _candidates(records: list[Any], shape: Shape) -> list[list[Any]]:
    if shape.kind == "flat":
        return [[record] for record in records]
    if shape.kind in ("keyed", "wide"):
        return [[row for _, row in shape.candidates(record)] for record in records]
    held = (value_at(record, shape.container) for record in records)
    return [rows if isinstance(rows, list) else [] for rows in held]


def _row_fields(rows: list[Any], sizes: list[int], outer: Fields, shape: Shape) -> Fields:
    """A row has its own fields, those in parallel arrays, and those of a record of one row."""
    fields = fields_of(rows)
    for key, own in outer.items():
        if key in fields or key == shape.container[: len(key)]:
            continue
        if own.kinds == {list} and shape.kind in ("nested", "arrays") and sizes_of(own) == sizes:
            fields[key] = Field.of(list(chain.from_iterable(own.filled())), "array")
        elif max(sizes) == 1 or name_of(key) in ("model", "system", "generator"):
            values = list(chain.from_iterable(map(repeat, own.values, sizes)))
            if max(sizes) == 1 or own.are_scalars():
                fields[key] = Field(values, own.kinds, "record")
    return fields


def _is_outside(
    key: Key, shape: Shape, inner: Fields, held: list[list[Any]], records: list[Any]
) -> bool:
    """Whether a record's field is none of its candidates'."""
    if shape.kind == "wide":
        return all(key[0] not in columns.values() for columns in shape.columns.values())
    if shape.kind == "keyed" and not shape.container:
        return key[0] not in (shape.names or dict(shape.candidates(records[0])))
    depth = min(len(key), len(shape.container))
    # Beside several candidates, an array of `answers` holds theirs.
    is_parallel = key in inner and inner[key].level == "array" and max(map(len, held)) > 1
    is_theirs = is_parallel and name_of(key) in DOUBTFUL_REFERENCES
    return key[:depth] != shape.container[:depth] and not is_theirs


def _originals(held: list[list[Any]], outer: Fields, ids: Sequence[Any]) -> tuple[Key, Any] | None:
    """A harness may log the same candidates once for each way in which it scores them."""
    count = len(set(ids))
    if count == len(ids) or not is_constant(list(map(repr, held)), ids):
        return None
    are_varied = any(row != rows[0] for rows in held for row in rows)
    for key, own in outer.items():
        if own.kinds == {str} and (are_varied or name_of(key) == "filter"):
            kept = list(compress(ids, (value == own.values[0] for value in own.values)))
            if len(kept) == len(set(kept)) == count:
                return key, own.values[0]
    return None


def _find_text(
    roles: Roles, rows: list[Any], fields: Fields, ids: list[Any], finder: Finder
) -> None:
    """A text differs among a list's rows, and a document comes once among them."""
    document = finder.named("document", fields, rows)
    keys = list(chain(*finder.proposed("document", fields, Field.are_scalars)))
    if name_of(roles.shape.container) in DOCUMENTS and "document" not in finder.obeyed:
        keys += [key for key in (("id",), ("_id",)) if key in fields]
    keys = [key for key in keys if key != roles.grouping.key and fields[key].level != "record"]
    if roles.shape.kind == "wide":
        text: Key | None = ("text",)
    elif () in fields:
        text = ()
    else:
        text = finder.named("text", fields, rows)
    if text is None:
        text = _proposed_text(roles, fields, ids, finder)
    if text is None:
        text = document or next(iter(keys), None)
    if text is None:
        texts = {
            k: len(set(v.spelt()))
            for k, v in fields.items()
            if v.are_texts() and not v.are_numbers()
        }
        raise finder.missing("text", fields, max(texts, key=texts.__getitem__, default=()))
    if document is None and text and is_within("document", text, 1):
        document = None if "document" in finder.obeyed else text
    elif document is None:
        fitting = (
            k for k in keys if None not in fields[k].values and are_distinct(fields[k].spelt(), ids)
        )
        document = next(fitting, None)
    roles.of_row = {"text": text} | ({"document": document} if document else {})


def _proposed_text(roles: Roles, fields: Fields, ids: list[Any], finder: Finder) -> Key | None:
    def fits(key: Key) -> bool:
        own = fields[key]
        if key == roles.grouping.key or own.level != "row" or bool in own.kinds:
            return False
        if is_within("text", key, GENERATED) or name_of(key) == "answer":
            return own.are_scalars() or own.are_texts()
        return own.are_texts()  # A count or a score may have a text's word in its name.

    groups = _only(finder.proposed("text", fields, bool), fits)
    if not groups:
        chats = [key for key in (("messages",), ("conversation",)) if key in fields]
        return next((key for key in chats if fields[key].are_texts()), None)
    if sum(map(len, groups)) == 1 or len(set(ids)) == len(ids):
        return finder.single("text", groups[0], fields)
    steady = {key for key in chain(*groups) if is_constant(fields[key].spelt(), ids)}
    group = next((group for group in groups if not steady.issuperset(group)), groups[0])
    # What changes only from list to list belongs to the input.
    rest = [key for key in group if key not in steady or len(set(fields[key].spelt())) == 1]
    if rest and rest[0] != groups[0][0]:
        finder.reasons["text"] = f"{dotted(groups[0][0])} is the same on all of a list's rows"
    return finder.single("text", rest or group, fields)


def _only(groups: list[list[Key]], fits: Callable[[Key], bool]) -> list[list[Key]]:
    return list(filter(None, (list(filter(fits, group)) for group in groups)))


def _find_gain(
    roles: Roles, rows: list[Any], fields: Fields, outer: Fields, ids: list[Any], finder: Finder
) -> None:
    """A gain varies within some list. A `label` that does not is the input's."""

    def fits(key: Key) -> bool:
        own = fields[key]
        if key in roles.of_row.values() or not own.filled():
            return False
        if not is_within("gain", key, 1) and _has_references(outer, finder):
            return False
        if name_of(key) not in DOUBTFUL_GAINS:
            return own.are_numbers() or Field.of(list(map(as_verdict, own.values))).are_numbers()
        values, texts = own.spelt(), fields[roles.of_row["text"]].spelt()
        can_tell = len(set(ids)) < len(ids) or any(map(eq, values, texts))
        if finder.is_whole and can_tell and is_constant(values, ids):
            finder.reasons["reference"] = f"{dotted(key)} is the same on all of a list's rows"
            return False
        return own.are_numbers()

    if key := finder.named("gain", fields, rows):
        roles.of_row["gain"] = key
    elif not roles.shape.is_pair:
        for group in _only(finder.proposed("gain", fields, Field.are_scalars), fits)[:1]:
            if len(group) == 1 or is_within(
                "gain", group[0], 1
            ):  # Several verdicts settle nothing.
                roles.of_row["gain"] = finder.single("gain", group, fields)


def _has_references(fields: Fields, finder: Finder) -> bool:
    keys = chain(*proposals("reference", tuple(fields)))
    return bool(finder.given.get("reference")) or any(is_within("reference", k, 1) for k in keys)


def _find_others(
    roles: Roles, rows: list[Any], fields: Fields, ids: list[Any], finder: Finder
) -> None:
    system = finder.named("system", fields, rows)
    for group in [] if system else finder.proposed("system", fields, Field.are_scalars):
        # One model's name on a whole response says nothing, unless the list has others.
        keys = [key for key in group if key not in (*roles.of_row.values(), roles.grouping.key)]
        keys = [
            k
            for k in keys
            if fields[k].level != "record"
            or (len(k) == 1 and not is_constant(fields[k].spelt(), ids))
        ]
        if keys:
            system = finder.single("system", keys, fields)
            break
    if system:
        roles.of_row["system"] = system
    if reasons := finder.proposed("cut_off", fields, lambda own: bool(own.kinds & {str, Cell})):
        roles.of_row["cut_off"] = reasons[0][0]
    if ("sparse",) in fields:
        roles.of_row["sparse"] = ("sparse",)


def _find_inputs(roles: Roles, records: list[Any], fields: Fields, finder: Finder) -> None:
    """An input has one source and one set of references."""
    ids = roles.grouping.ids

    def steady(role: str, fits: Callable[[Field], bool]) -> list[list[Key]]:
        return finder.proposed(
            role, fields, lambda own: fits(own) and is_constant(own.spelt(), ids)
        )

    source = finder.named("source", fields, records)
    if sources := [] if source else list(chain(*steady("source", Field.are_texts))):
        counts = [len(set(fields[key].spelt())) for key in sources]
        # A data set's name, or an instruction that many share, is not the input.
        source = next(
            k for k, count in zip(sources, counts, strict=True) if 2 * count > max(counts)
        )
    if source:
        roles.of_record["source"] = source
    reference = finder.named("reference", fields, records)
    for group in [] if reference else steady("reference", _are_references):
        keys = [
            key
            for key in group
            if key != source and (len(key) == 1 or "0" in key or is_within("reference", key, 1))
        ]
        if keys:
            sure = [key for key in keys if name_of(key) not in DOUBTFUL_REFERENCES]
            reference = finder.single("reference", sure or keys, fields)
            break
    if reference:
        roles.of_record["reference"] = reference


def _are_references(own: Field) -> bool:
    items = chain.from_iterable(x if isinstance(x, list) else [x] for x in own.filled())
    return bool not in own.kinds and all(as_text(item) is not None for item in items)


def _find_optional(roles: Roles, rows: list[Any], fields: Fields) -> None:
    for key in () if roles.is_declared else {feature.key for feature in roles.features.values()}:
        if None in fields[key].values and (
            fields[key].level != "row" or ABSENT in Values(rows).at(key).objects()
        ):
            roles.optional.add(key)


def _are_lines(ids: Field) -> bool:
    """Small whole numbers, with few gaps."""
    if not ids.kinds <= {int, float, Cell}:
        return False
    distinct = set(map(str, ids.filled()))
    if not all(re.fullmatch(r"(0|[1-9][0-9]{0,9})(\.0)?", id_) for id_ in distinct):
        return False
    return max(map(float, distinct), default=0) <= min(MAX_ID, 1000 + 20 * len(distinct))


def _order_batch(roles: Roles, finder: Finder) -> None:
    """A server answers a batch in any order. Numbered requests show which order they had."""
    if not finder.is_whole:
        raise Misread(f"{finder.table}: a batch this long must be read from a file")
    pieces = {id_: re.split(r"([0-9]{1,18})", id_) for id_ in roles.grouping.ids if id_}
    if len({tuple(parts[::2]) for parts in pieces.values()}) == 1:
        roles.keys = sorted(pieces, key=lambda id_: list(map(int, pieces[id_][1::2])))
    else:
        roles.reading.is_shuffled = True


def _reading(roles: Roles, finder: Finder, left: Mapping[str, str], fields: Fields) -> Reading:
    shape, reading = roles.shape, Reading(finder.table, _SHAPES[roles.shape.kind], plan=roles)
    keys = {role: dotted(key) for role, key in (roles.of_record | roles.of_row).items()}
    if shape.kind != "flat":
        keys["candidates"] = dotted(shape.container) or ",".join(shape.columns or shape.names)
    if shape.kind == "wide":
        del keys["text"]
    for role, key in keys.items():
        reason = "you named it" if role in finder.obeyed else finder.reasons.get(role, "its name")
        if key:
            reading.roles[role] = key, reason
    if roles.grouping.key is None and "id" in finder.reasons:
        reading.notes.append(f"inputs go by their place: {finder.reasons['id']}")
    if roles.only:
        condition = f"{dotted(roles.only[0])}={roles.only[1]}"
        reading.notes.append(f"records repeat, so only those with {condition} count")
    if shape.is_pair:
        reading.notes.append("the chosen row has the gain 1, and the rejected one 0")
        reading.order = "text"
    elif shape.kind == "flat" and "document" in roles.of_row:
        by_name = {label.lower(): label for label in roles.features}
        reading.order = by_name.get("score") or by_name.get("rank", "")
    reading.guessed = reading.roles.keys() - finder.obeyed
    if not (roles.is_declared or "features" in finder.given):
        reading.guessed.add("features")
    reading.features, reading.left = list(roles.features), dict(left)
    if not finder.is_whole:
        reading.doubts = {"id", "text", "gain"} & reading.guessed
        if name_of(roles.of_row.get("gain", ())) not in DOUBTFUL_GAINS:
            reading.doubts.discard("gain")
    return reading
