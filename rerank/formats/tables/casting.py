"""Giving keys their roles: the user names them, or their names propose and their values confirm.

A sample that is not the whole input can show that a proposal corrupts the lists, but not that it is
unlikely. That is left as a doubt, which the check settles once it has seen every list.
"""

import re
from collections.abc import Callable, Sequence
from itertools import chain, compress
from operator import eq
from typing import Any

from rerank.data import MAX_ID
from rerank.errors import Misread, RerankError
from rerank.formats.check import are_distinct, is_constant
from rerank.formats.expected import Expected
from rerank.formats.tables.features import features_of, with_expected
from rerank.formats.tables.grouping import grouping_of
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
    tier_of,
)
from rerank.formats.tables.roles import Roles
from rerank.formats.tables.sample import Field, Fields, Finder
from rerank.formats.tables.shapes import are_places
from rerank.formats.tables.survey import Sample, Survey
from rerank.formats.tables.values import ABSENT, Cell, Values, as_text, as_verdict, value_at

_MAY_BE_INPUTS = "answer", "sentence", "document", "summary", "transcript", "transcription", "code"
_OF_RUNS = "run", "run_name", "run_id", "run_tag", "tag"
_SHAPES = {
    "flat": "a record for each candidate",
    "nested": "candidates in a list of objects",
    "arrays": "candidates in parallel arrays",
    "keyed": "candidates keyed by name",
    "wide": "a column for each candidate",
}


def roles_of(sample: Sample, columns: Sequence[str], name: str, expected: Expected) -> Roles:
    if not sample.records:
        raise RerankError(f"{name} has no rows")
    if not all(isinstance(record, dict) for record in sample.records):
        raise RerankError(f"{name}: expected records with named fields")
    finder = Finder(columns, name, sample.is_whole, expected)
    if expected.is_request:  # Nothing judges it.
        finder.propose("gain", "")
        finder.propose("reference", "")
    survey = Survey.of(sample.records, finder)
    if expected.fuses:
        _take_keys_of_runs(survey, finder)
    if survey.shape.kind == "flat":
        _take_target_as_text(survey.of_records, finder)
    grouping = grouping_of(survey, finder, sample.in_first_file)
    roles = Roles(survey.shape, grouping, {"id": grouping.key} if grouping.key else {})
    casting = _Casting(survey, finder, roles)
    casting.find_text_and_document()
    casting.find_gain()
    casting.find_system()
    casting.find_voter_and_confidences()
    casting.find_source_and_reference()
    casting.find_features(sum(survey.sizes[: sample.in_first_file]))
    casting.find_order()
    casting.describe()
    return roles


class _Casting:
    """Each step fills in more of `roles`."""

    def __init__(self, survey: Survey, finder: Finder, roles: Roles) -> None:
        self.survey, self.finder, self.roles, self.shape = survey, finder, roles, survey.shape
        self.fields, self.ids = survey.of_rows, survey.by_row(roles.grouping.ids)

    def find_text_and_document(self) -> None:
        """A text differs among a list's rows, and a document comes once among them."""
        finder, fields = self.finder, self.fields
        document = self._named("document")
        names = list(chain(*finder.proposed("document", fields, Field.are_scalars)))
        if name_of(self.shape.container) in DOCUMENTS and "document" not in finder.obeyed:
            names += [key for key in (("id",), ("_id",)) if key in fields]
        names = [key for key in names if fields[key].level != "record"]
        names = [key for key in names if key != self.roles.grouping.key or self.shape.container]
        if self.shape.kind == "wide":
            text: Key = ("text",)
        elif () in fields:  # The rows are bare texts.
            text = ()
        else:
            text = self._named("text") or self._text() or document or self._name_as_text(names)
        if document is None and is_within("document", text, 1):
            document = None if "document" in finder.obeyed else text
        elif document is None:
            whole = (key for key in names if None not in fields[key].values)
            document = next((key for key in whole if self._names_rows(key, text)), None)
        self.roles.of_row = {"text": text} | ({"document": document} if document else {})

    def _names_rows(self, key: Key, text: Key) -> bool:
        """Several retrievers may each find a document, with the same passage."""
        names, finder = self.fields[key].spelt(), self.finder
        if are_distinct(names, self.ids):
            return True
        systems = chain(*finder.proposed("system", self.fields, Field.are_scalars))
        system = self._named("system") or next(systems, None)
        if finder.expected.fuses is False or system is None:
            return False
        hits = list(zip(names, self.fields[system].spelt(), strict=True))
        passages = self.fields[text].spelt()
        is_steady = is_constant(passages, zip(self.ids, names, strict=True))
        return are_distinct(hits, self.ids) and is_steady and not is_constant(names, self.ids)

    def _text(self) -> Key | None:
        finder, fields = self.finder, self.fields

        def fits(key: Key) -> bool:
            own = fields[key]
            if key == self.roles.grouping.key or own.level != "row" or bool in own.kinds:
                return False
            if is_within("text", key, GENERATED) or name_of(key) == "answer":
                return own.are_scalars() or own.are_texts()
            return own.are_texts()  # A count or a score may have a text's word in its name.

        groups = _only(finder.proposed("text", fields, bool), fits)
        if not groups:
            chats = [key for key in (("messages",), ("conversation",)) if key in fields]
            return next((key for key in chats if fields[key].are_texts()), None)
        if name_of(groups[0][0]) in _MAY_BE_INPUTS and not finder.expected.is_request:
            self._require_no_rival(groups)
        if sum(map(len, groups)) == 1:
            return groups[0][0]
        steady = set(filter(self._is_steady, chain(*groups)))
        if finder.expected.is_request or not self._has_lists():
            # Beside what a model wrote, these are the task's own.
            given = "solution", "answer", "text" if ("pred_text",) in fields else ""
            written = _only(groups, lambda key: name_of(key) not in given)
            text = finder.single("text", (written or groups)[0], fields)
            if text in steady and (varied := [k for k in chain(*groups) if k not in steady]):
                cause = f"{dotted(text)} is the same on all of a list's rows"
                raise finder.unclear(cause, "text", varied[0], f"text={dotted(text)}")
            return text
        group = next((group for group in groups if not steady.issuperset(group)), groups[0])
        # What changes only from list to list belongs to the input.
        rest = [key for key in group if key not in steady or len(set(fields[key].spelt())) == 1]
        if rest and rest[0] != groups[0][0]:
            finder.reasons["text"] = f"{dotted(groups[0][0])} is the same on all of a list's rows"
        return finder.single("text", rest or group, fields)

    def _require_no_rival(self, groups: list[list[Key]]) -> None:
        """An `answer` that never differs within a list may be the reference of other columns."""
        is_doubtful = self.finder.is_whole and all(map(self._is_steady, chain(*groups)))
        if is_doubtful and sum(map(len, groups)) == 1 and (others := self._unnamed_sentences()):
            role = "candidates" if len(others) > 1 else "text"
            cause = f"{dotted(groups[0][0])} could be the text, or belong to the input"
            keys = (",".join(map(dotted, others)),)
            raise self.finder.unclear(cause, role, keys, f"text={dotted(groups[0][0])}")

    def _unnamed_sentences(self) -> list[Key]:
        """The columns of a flat table that hold words, under no usual name."""
        return [
            key
            for key, own in (self.fields.items() if self.shape.kind == "flat" else ())
            if len(key) == 1 and own.kinds <= {str, Cell} and key != self.roles.grouping.key
            if not any(
                tier_of(role, key) for role in ("id", "text", "source", "reference", "system")
            )
            if 2 * sum(map(_is_sentence, own.filled())) > len(own.values)
        ]

    def _name_as_text(self, names: list[Key]) -> Key:
        if names:  # What varies beside a document's name, in words, is its text.
            varied = [key for key in self._unnamed_sentences() if not self._is_steady(key)]
            return varied[0] if len(varied) == 1 else names[0]
        if not self._has_lists() and len(columns := self._unnamed_sentences()) > 1:
            keys = (",".join(map(dotted, columns)),)
            raise self.finder.unclear("no key looks like the text", "candidates", keys, "text=KEY")
        for key, own in self.fields.items() if self.shape.kind == "flat" else ():
            if own.are_lists() and isinstance(next(filter(None, own.values))[0], dict):
                raise self.finder.missing("candidates", self.fields, key)
        standings = {}  # A text is likelier if it differs within lists, and is long.
        for key, own in self.fields.items():
            texts = Field.of([value_at(x, ("0",)) for x in own.values]) if own.are_lists() else own
            if own.level == "row" and texts.are_texts() and key != self.roles.grouping.key:
                is_free = not (tier_of("source", key) or tier_of("reference", key))
                standing = is_free, not self._is_steady(key), sum(map(len, texts.filled()))
                standings[key if texts is own else (*key, "0")] = standing
        likely = max(standings, key=standings.__getitem__, default=())
        raise self.finder.missing("text", self.fields, likely)

    def find_gain(self) -> None:
        """A gain varies within some list. A `label` that does not is the input's."""
        finder, fields, of_row = self.finder, self.fields, self.roles.of_row

        def fits(key: Key) -> bool:
            own = fields[key]
            if key in of_row.values() or not own.filled():
                return False
            if not is_within("gain", key, 1) and self._has_references():
                return False
            if name_of(key) not in DOUBTFUL_GAINS:
                return Field.of(list(map(as_verdict, own.values))).are_numbers()
            is_answer = any(map(eq, own.spelt(), fields[of_row["text"]].spelt()))
            if finder.is_whole and (self._has_lists() or is_answer) and self._is_steady(key):
                finder.reasons["reference"] = f"{dotted(key)} is the same on all of a list's rows"
                return False
            return own.are_numbers()

        if key := self._named("gain"):
            of_row["gain"] = key
        elif not self.shape.preferred:
            for group in _only(finder.proposed("gain", fields, Field.are_scalars), fits)[:1]:
                # Several verdicts with unusual names settle nothing.
                if len(group) == 1 or is_within("gain", group[0], 1):
                    of_row["gain"] = finder.single("gain", group, fields)

    def find_system(self) -> None:
        finder, fields, roles = self.finder, self.fields, self.roles

        def fits(key: Key) -> bool:
            if key in (*roles.of_row.values(), roles.grouping.key):
                return False
            # One model's name on a whole response says nothing, unless the list has others.
            return fields[key].level != "record" or (len(key) == 1 and not self._is_steady(key))

        if key := self._named("system"):
            roles.of_row["system"] = key
        elif groups := _only(finder.proposed("system", fields, Field.are_scalars), fits):
            roles.of_row["system"] = finder.single("system", groups[0], fields)
        elif self.shape.kind in ("keyed", "wide") and "system" not in finder.obeyed:
            pairs = chain.from_iterable(map(self.shape.candidates, self.survey.records))
            roles.are_systems = not (self.shape.preferred or are_places(list(dict(pairs))))

    def find_voter_and_confidences(self) -> None:
        """A crowd has too many voters for them to be systems. Only composing uses either role."""
        finder, fields, of_row = self.finder, self.fields, self.roles.of_row

        def fits(key: Key) -> bool:
            is_free = key not in (*of_row.values(), self.roles.grouping.key)
            return is_free and fields[key].level != "record"

        for role, test in (("voter", Field.are_scalars), ("word_confidences", _are_number_lists)):
            keys = chain(*finder.proposed(role, fields, test))
            if key := self._named(role) or next(filter(fits, keys), None):
                of_row[role] = key

    def find_source_and_reference(self) -> None:
        """An input has one of each."""
        finder, roles, records = self.finder, self.roles, self.survey.records
        fields = self.survey.of_records
        if self.shape.kind == "flat":
            fields = {key: own for key, own in fields.items() if key not in roles.of_row.values()}
        elif self.shape.kind == "nested":
            fields = fields | self._shared()

        def steady(role: str, fits: Callable[[Field], bool]) -> list[list[Key]]:
            groups, ids = finder.proposed(role, fields, fits), roles.grouping.ids
            if len(records) == 1:
                return groups
            return _only(groups, lambda key: is_constant(fields[key].spelt(), ids))

        source = finder.named("source", fields, records)
        if not source and finder.expected.is_request and finder.expected.needs_source:
            keys = list(chain(*finder.proposed("source", fields, Field.are_texts)))
            keys = [key for key in keys if key in self.survey.of_records] or keys
            source = finder.single("source", keys, fields) if keys else None
        elif not source and (keys := list(chain(*steady("source", Field.are_texts)))):
            counts = {key: len(set(fields[key].spelt())) for key in keys}
            # A data set's name, or an instruction that many share, is not the input.
            source = next(key for key in keys if 2 * counts[key] > max(counts.values()))
        if source:
            roles.of_record["source"] = source

        def fits(key: Key) -> bool:
            return key != source and (len(key) == 1 or "0" in key or is_within("reference", key, 1))

        reference = finder.named("reference", fields, records)
        if not reference and (groups := _only(steady("reference", _are_references), fits)):
            sure = [key for key in groups[0] if name_of(key) not in DOUBTFUL_REFERENCES]
            reference = finder.single("reference", sure or groups[0], fields)
        if reference:
            roles.of_record["reference"] = reference
            if self.shape.kind == "arrays" and name_of(self.shape.container) == "choices":
                roles.references_are_places = _count_choices(fields[reference], self.survey.held)

    def _shared(self) -> Fields:
        """What all of a record's candidates repeat may be its source or reference. If their
        references differ, they are no candidates."""
        keys, container, shared = tuple(self.fields), self.shape.container, {}
        for key in chain(*proposals("source", keys), *proposals("reference", keys)):
            own, name = self.fields[key], name_of(key)
            if own.level != "row" or key in self.roles.of_row.values():
                continue
            if is_constant(own.spelt(), self.survey.by_row(range(len(self.survey.records)))):
                has_lists = max(self.survey.sizes) > 1 or self.finder.expected.is_request
                if has_lists and name not in ("answer", "label"):
                    firsts = [value_at(rows, ("0", *key)) for rows in self.survey.held]
                    shared[*container, "0", *key] = Field.of(firsts)
                continue
            is_sure = is_within("reference", key, 1) and name not in DOUBTFUL_REFERENCES
            if is_sure and own.are_texts() and "candidates" not in self.finder.obeyed:
                cause = f"the objects in {dotted(container)} differ in their {dotted(key)}"
                raise self.finder.unclear(
                    f"{cause}, so they may be inputs", "candidates", container
                )
        return shared

    def find_features(self, count: int) -> None:
        """By the first `count` rows, which are one file's."""
        roles, fields, rows = self.roles, self.fields, self.survey.rows
        if reasons := self.finder.proposed("cut_off", fields, _has_words):
            roles.of_row["cut_off"] = reasons[0][0]
        if ("sparse",) in fields:
            roles.of_row["sparse"] = ("sparse",)
        used = {key for role, key in roles.of_row.items() if role != "word_confidences"}
        for key in fields.keys() & roles.of_record.values():
            if self.shape.kind == "flat" or fields[key].level != "row":
                used.add(key)
        found = features_of(fields, rows, used, self.finder, count)
        roles.features, roles.reading.left, roles.is_declared = found
        roles.features = with_expected(roles.features, roles.is_declared, fields, rows, self.finder)
        roles.takes_nan = bool(self.finder.expected.fuses or self.finder.expected.may_lack)
        roles.levels = {key: own.level for key, own in fields.items()}
        are_all_needed = roles.is_declared and not self.finder.expected.fuses
        for key in () if are_all_needed else {own.key for own in roles.features.values()}:
            if None in fields[key].values and (
                fields[key].level != "row" or ABSENT in Values(rows[:count]).at(key).objects()
            ):
                roles.optional.add(key)

    def find_order(self) -> None:
        """Of the inputs, and of each one's rows."""
        roles, key, is_flat = self.roles, self.roles.grouping.key, self.shape.kind == "flat"
        is_request = self.finder.expected.is_request  # Its inputs stay in their order.
        if not is_flat:
            roles.only = _originals(self.survey, roles.grouping.ids)
        elif key and roles.of_record.keys() == {"id"} and not is_request:
            roles.ids_are_lines = _are_lines(self.fields[key])
        if key and name_of(key) == "custom_id" and not is_request:
            _order_batch(roles, self.finder)
        if self.shape.preferred:
            roles.reading.order = "text"
        elif is_flat and "document" in roles.of_row:
            labels = {label.lower(): label for label in roles.features}
            roles.reading.order = labels.get("score") or labels.get("rank", "")

    def describe(self) -> None:
        roles, finder, shape, reading = self.roles, self.finder, self.shape, self.roles.reading
        reading.name, reading.shape, reading.plan = finder.table, _SHAPES[shape.kind], roles
        keys = {role: dotted(key) for role, key in (roles.of_record | roles.of_row).items()}
        if shape.kind != "flat":
            keys["candidates"] = dotted(shape.container) or ",".join(shape.columns or shape.names)
        if shape.kind == "wide":
            del keys["text"]
        reasons = finder.reasons | dict.fromkeys(finder.obeyed, "you named it")
        reading.roles = {r: (key, reasons.get(r, "its name")) for r, key in keys.items() if key}
        reading.features, reading.guessed = (
            list(roles.features),
            reading.roles.keys() - finder.obeyed,
        )
        if not (roles.is_declared or "features" in finder.given):
            reading.guessed.add("features")
        if not finder.is_whole:
            reading.doubts = reading.guessed & self._doubts()
        if roles.grouping.key is None and "id" in finder.reasons:
            reading.notes.append(f"inputs go by their place: {finder.reasons['id']}")
        if roles.only:
            condition = f"{dotted(roles.only[0])}={roles.only[1]}"
            reading.notes.append(f"records repeat, so only those with {condition} count")
        if shape.preferred:
            reading.notes.append(f"{shape.preferred} has the gain 1, and the other rows 0")

    def _doubts(self) -> set[str]:
        """The roles that could go to another key."""
        doubts = {"id"}
        is_weak = name_of(self.roles.of_row["text"]) in _MAY_BE_INPUTS
        if is_weak or sum(map(len, proposals("text", tuple(self.fields)))) > 1:
            doubts.add("text")
        if name_of(self.roles.of_row.get("gain", ())) in DOUBTFUL_GAINS:
            doubts.add("gain")
        return doubts

    def _named(self, role: str) -> Key | None:
        return self.finder.named(role, self.fields, self.survey.rows)

    def _has_lists(self) -> bool:
        return len(set(self.ids)) < len(self.ids)

    def _is_steady(self, key: Key) -> bool:
        return is_constant(self.fields[key].spelt(), self.ids)

    def _has_references(self) -> bool:
        keys = chain(*proposals("reference", tuple(self.survey.of_records)))
        is_named = bool(self.finder.given.get("reference"))
        return is_named or any(is_within("reference", key, 1) for key in keys)


def _is_sentence(text: str) -> bool:
    """Some scripts have no spaces."""
    return " " in text or not text.isascii()


def _are_number_lists(own: Field) -> bool:
    return own.are_lists() and Field.of(list(chain(*own.filled()))).are_numbers()


def _has_words(own: Field) -> bool:
    return not own.kinds.isdisjoint((str, Cell))


def _only(groups: list[list[Key]], fits: Callable[[Key], bool]) -> list[list[Key]]:
    return list(filter(None, (list(filter(fits, group)) for group in groups)))


def _take_keys_of_runs(survey: Survey, finder: Finder) -> None:
    """Where rows are known to be hits, their `doc_id` or `id` names no query."""
    keys = tuple(survey.of_rows)
    names = [*chain(*proposals("document", keys)), *(key for key in keys if key == ("doc",))]
    has_query = any(key != ("id",) for key in chain(*proposals("id", keys)))
    if survey.shape.kind != "flat" or has_query or not proposals("text", keys):
        names += [key for key in (("_id",), ("id",)) if key in keys]
    runs = [key for key in keys if name_of(key) in _OF_RUNS and survey.of_rows[key].are_texts()]
    for role, found in (("document", names), ("system", () if proposals("system", keys) else runs)):
        if found and dotted(found[0]) not in finder.taken:
            finder.propose(role, dotted(found[0]))


def _take_target_as_text(fields: Fields, finder: Finder) -> None:
    """A `target` that differs among one source's records is a translation, if nothing else is."""
    targets = [
        key for key in (("target",), ("tgt",)) if key in fields and key[0] not in finder.taken
    ]
    if not targets or "text" in finder.given or proposals("text", tuple(fields)):
        return
    for source, *_ in proposals("source", tuple(fields))[:1]:
        is_reference = is_constant(fields[targets[0]].spelt(), fields[source].spelt())
        if finder.expected.is_request or not is_reference:
            finder.propose("text", targets[0][0])
        elif not finder.is_whole:
            raise Misread(f"{finder.table}: no key looks like the text")


def _count_choices(references: Field, held: list[list[Any]]) -> bool:
    pairs = list(zip(references.spelt(), held, strict=True))
    are_places = all(place.isdecimal() and int(place) < len(rows) for place, rows in pairs if place)
    return are_places and 2 * sum(place in rows for place, rows in pairs) < len(pairs)


def _originals(survey: Survey, ids: Sequence[Any]) -> tuple[Key, Any] | None:
    """A harness may log the same candidates once for each way in which it scores them."""
    held, count = survey.held, len(set(ids))
    if count == len(ids) or not is_constant(list(map(repr, held)), ids):
        return None
    are_varied = any(row != rows[0] for rows in held for row in rows)
    for key, own in survey.of_records.items():
        if own.kinds == {str} and (are_varied or name_of(key) == "filter"):
            kept = list(compress(ids, (value == own.values[0] for value in own.values)))
            if len(kept) == len(set(kept)) == count:
                return key, own.values[0]
    return None


def _are_references(own: Field) -> bool:
    items = chain.from_iterable(x if isinstance(x, list) else [x] for x in own.filled())
    return bool not in own.kinds and all(as_text(item) is not None for item in items)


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
