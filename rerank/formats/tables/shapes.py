"""Where a table's records hold their candidates."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any, Literal

from rerank.errors import option
from rerank.formats.tables.names import (
    DOUBTFUL_REFERENCES,
    GENERATED,
    ONLY,
    SHOWN,
    Key,
    dotted,
    is_within,
    name_of,
    plain,
    proposals,
    tier_of,
)
from rerank.formats.tables.sample import Field, Fields, Finder, fields_of
from rerank.formats.tables.values import as_text, is_chat, is_parts, likelihood_in, value_at

_GOOD, _BAD = "chosen|preferred|pos|positives?", "rejected|(?:hard_)?(?:neg|negatives?)"
_SIDE = re.compile(rf"(?:(.+?)_)??({_GOOD}|{_BAD})(?:_(.+))?")
_NUMBERED = re.compile(r"(.*?)[ _.-]?(\d+)|(.*?)[ _.-]([a-hA-H])|()([A-H])")
_NO_CANDIDATES = re.compile(
    r"(.*_)?(tags|tokens|words|keywords|options|tests?|history|contexts?|ids|metrics|steps|"
    r"arguments|events|categories|topics|labels|reasons?)"
)
_SHORT = 40  # Characters in a final answer


@dataclass(frozen=True)
class Shape:
    """A record is one candidate. Or it holds several: in a list of objects, in parallel arrays,
    keyed by name, or in a column each."""

    kind: Literal["flat", "nested", "arrays", "keyed", "wide"]
    container: Key = ()
    text: Key = ()  # Keyed: what marks an object as a candidate
    names: Sequence[str] = ()  # Keyed: the candidates, if not all that have a text
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # Wide: by field

    def candidates(self, record: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """A keyed or wide record's, each after its name. A name may hold a list of them."""
        holder = value_at(record, self.container)
        if not isinstance(holder, dict):
            return []
        names = self.columns or self.names or holder
        if self.kind == "wide":
            return [(name, row) for name in names for row in self._in_column(name, record)]
        rows = [(name, row) for name in names for row in several(holder.get(name))]
        if self.names:
            return rows
        rows = [(name, row) for name, row in rows if self.container or not _is_of_input(name)]
        return [(name, row) for name, row in rows if _is_there(value_at(row, self.text))]

    def _in_column(self, name: str, record: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Beside a list of texts, a list as long has a value for each."""
        texts = several(record.get(name))
        rows: list[dict[str, Any]] = [{} for _ in texts]
        for label, column in self.columns[name].items():
            value = record.get(column)
            is_parallel = texts is record.get(name) and len(several(value)) == len(texts)
            for row, own in zip(
                rows, several(value) if is_parallel else repeat(value), strict=False
            ):
                row[label] = own
        return rows

    @cached_property
    def preferred(self) -> str | None:
        """The name of the better candidates, if the others are the worse."""
        sides = {name: _side(name) for name in self.columns or self.names}
        good = [name for name, side in sides.items() if re.fullmatch(_GOOD, side)]
        return good[0] if len(good) == 1 < len(sides) and all(sides.values()) else None


@lru_cache(4096)
def _side(name: str) -> str:
    """`chosen` for `chosen_response`; "" for any name that is not of good or of bad candidates."""
    found = _SIDE.fullmatch(plain(name))
    if not found or not all(map(_names_candidates, filter(None, (found[1], found[3])))):
        return ""
    return found[2]


def several(value: Any) -> list[Any]:
    """The candidates under one name."""
    if isinstance(value, list) and not (is_chat(value) or is_parts(value)):
        return value
    return [] if value is None else [value]


def _is_there(text: Any) -> bool:
    return text is not None and as_text(text) is not None


def are_places(names: Sequence[str]) -> bool:
    """`hyp_1` and `hyp_2` are places in a list, where `gpt-3` and `gpt-4` are systems."""
    stems = {_stem(name) for name in names}
    return len(stems) == 1 and (stems == {""} or _names_candidates(stems.pop() or "?"))


def shape_of(records: list[Any], fields: Fields, finder: Finder, has_repeats: bool) -> Shape:
    """`has_repeats` says that several records belong to one input, as those of one row do."""
    if shape := _given(records, fields, finder):
        return shape
    if "candidates" in finder.obeyed:
        return Shape("flat")
    texts = [key for key in fields if _is_text(key, fields[key], finder)]
    lists = {key: own for key, own in fields.items() if own.are_lists() and _may_hold(key, own)}
    holders = {key[:depth]: Field([], set()) for key in fields for depth in range(1, len(key))}
    named = finder.proposed("candidates", lists | holders, lambda _: True)
    usual = [group for group in named if is_within("candidates", group[0], 1)]
    others = [group for group in named if group not in usual]
    singular = finder.proposed("text", lists, lambda _: True)
    singular = [group for group in singular if is_within("text", group[0], GENERATED)]
    top_texts = [key for key in texts if len(key) == 1]
    if "text" in finder.given and top_texts:
        return Shape("flat")
    if not (usual or top_texts) and (shape := _in_pairs(records, fields)):
        return shape
    rivals = [key for group in (*usual, *singular, *others) for key in group]
    # What a model was shown gives way to what it wrote.
    written = [key for key in rivals if not _is_shown(key, fields)]
    if written and (not (texts and has_repeats) or is_within("candidates", written[0], 1)):
        group = next(group for group in (*usual, *singular, *others) if written[0] in group)
        key = _best_list([key for key in group if key in written], written, lists, fields, finder)
        return _holding(key, records, finder)
    answers = [key for key in texts if name_of(key) != "text"]
    answers += [key for key in fields if len(key) == 1 and _is_like_text(key, fields[key])]
    shown = [key for key in rivals if key not in written]
    likelihoods = [key for key, own in fields.items() if own.are_lists() and _are_likelihoods(own)]
    if likelihoods and not shown:
        cause = f": {dotted(likelihoods[0])} holds likelihoods, and no key holds their choices"
        raise finder.error(f"{cause}; name them with {option('columns', 'candidates=KEY')}", fields)
    if shown and (likelihoods or not answers):
        return _holding(shown[0], records, finder)
    if shown and not has_repeats and name_of(shown[0]) != "choices":
        cause = f"the candidates could be in {dotted(shown[0])}, or be each {dotted(answers[0])}"
        raise finder.unclear(cause, "candidates", shown[0], f"text={dotted(answers[0])}")
    if not (top_texts and has_repeats):
        shape = _in_pairs(records, fields) or _in_columns(records, fields, finder)
        if shape:
            return shape
    if not top_texts and (shape := _in_objects(records, finder)):
        return shape
    if texts or (answers and (has_repeats or shown)):
        return Shape("flat")
    unnamed = [key for key in lists if _may_be_unnamed(key, lists[key], fields)]
    unnamed = [
        key for key in unnamed if not is_within("source", key, 1) or max(sizes_of(lists[key])) > 1
    ] or unnamed
    if len(unnamed) > 1:
        raise finder.missing("candidates", fields, unnamed[0])
    if unnamed:
        return _holding(unnamed[0], records, finder)
    return _in_like_objects(fields, finder) or Shape("flat")


def _given(records: list[Any], fields: Fields, finder: Finder) -> Shape | None:
    names = finder.given.get("candidates", "").split(",")
    if len(names) > 1:
        keys = {name for record in records for name in record}
        if not (lacking := [name for name in names if name not in keys]):
            finder.obeyed.add("candidates")
            return _of_columns(names, records, fields)
        if "candidates" in finder.required:
            raise finder.lacks("candidates", lacking[0], fields)
    elif key := finder.named("candidates", dict(fields), records):
        return _holding(key, records, finder)
    if name := finder.given.get("text"):
        key = finder.lookup(name, fields, records)
        if key and fields[key].are_lists() and not fields[key].are_texts():
            return _holding(key, records, finder)
    return None


def _holding(key: Key, records: list[Any], finder: Finder) -> Shape:
    held = Field.of([value_at(record, key) for record in records])
    if dict in held.kinds:
        holders = [each for each in held.values if isinstance(each, dict)]
        arrays = {name: own for name, own in fields_of(holders).items() if own.are_lists()}
        if texts := finder.proposed("text", arrays, bool):  # An object of parallel arrays
            return _holding((*key, *texts[0][0]), records, finder)
        rows = [row for each in holders for own in each.values() for row in several(own)]
        return Shape("keyed", key, _text_key(rows, finder) or ())
    if list not in held.kinds:
        finder.given["text"] = dotted(key)
        return Shape("flat")
    lists = [each for each in held.values if isinstance(each, list)]
    items = Field.of(list(chain.from_iterable(lists)))
    if items.kinds == {list} and max(map(len, lists)) == 1 and not is_chat(items.values[0]):
        return _holding((*key, ONLY), records, finder)
    return Shape("nested" if dict in items.kinds else "arrays", key)


def _text_key(rows: list[Any], finder: Finder) -> Key | None:
    fields = fields_of(rows)
    given = (key for key in fields if dotted(key) == finder.given.get("text"))
    proposed = (group[0] for group in finder.proposed("text", fields, Field.are_texts))
    return next(chain(given, proposed), None)


def _is_text(key: Key, own: Field, finder: Finder) -> bool:
    """Whether a field is surely a candidate's text; `output` may be a reference."""
    if dotted(key) == finder.given.get("text"):
        return True
    is_sure = is_within("text", key, GENERATED) and name_of(key) != "output"
    is_sure = is_sure or (is_within("document", key, 1) and own.are_scalars())
    return is_sure and (own.are_scalars() or is_chat(own.values[0]) or is_parts(own.values[0]))


def _is_like_text(key: Key, own: Field) -> bool:
    """Such as `model_output`."""
    return bool(tier_of("text", key)) and "_" in name_of(key) and own.are_scalars()


def _are_likelihoods(own: Field) -> bool:
    first = next(filter(None, own.values))[0]
    return (
        likelihood_in(first[0] if isinstance(first, list) and len(first) == 1 else first)
        is not None
    )


def _may_hold(key: Key, own: Field) -> bool:
    """One message may be a list too."""
    if _are_likelihoods(own):
        return False
    first = next(filter(None, own.values))
    if is_chat(first):
        return is_within("candidates", key, 1) and {turn.get("role") for turn in first} == {
            "assistant"
        }
    return is_within("candidates", key, 1) or not (is_parts(first) or type(first[0]) is float)


def _is_shown(key: Key, fields: Fields) -> bool:
    """An API's `choices` are objects, and a question's are texts."""
    if name_of(key) != "choices" or key not in fields:
        return name_of(key) in SHOWN
    return not isinstance(next(filter(None, fields[key].values))[0], dict)


def _may_be_unnamed(key: Key, own: Field, fields: Fields) -> bool:
    first = next(filter(None, own.values))[0]
    if _NO_CANDIDATES.fullmatch(name_of(key)) or not isinstance(first, str | dict):
        return False
    if isinstance(first, dict):
        return any(own.are_texts() for own in fields_of([first]).values())
    if not is_within("reference", key, 1):
        return True
    references = chain(*proposals("reference", tuple(fields)))
    return any(name_of(other) not in DOUBTFUL_REFERENCES for other in references) and (
        name_of(key) in DOUBTFUL_REFERENCES
    )


def _best_list(
    group: list[Key], rivals: list[Key], lists: Fields, fields: Fields, finder: Finder
) -> Key:
    """Final answers come before the workings that they were taken from, if only they can agree."""
    references = [fields[key] for key in chain(*proposals("reference", tuple(fields)))]
    may_agree = not references or any(map(_are_short, references))
    if group[0] in lists and may_agree and not finder.expected.is_request:
        for key in rivals:
            workings = [own for k, own in lists.items() if k != key and k in rivals]
            if key in lists and any(_are_answers_of(lists[key], own) for own in workings):
                finder.reasons["candidates"] = "its answers agree, where the full texts do not"
                return key
    if len(group) > 1 and not all(key in lists for key in group):
        raise finder.missing("candidates", fields, group[0])
    return group[0] if len(group) == 1 else finder.single("candidates", group, lists)


def _are_short(own: Field) -> bool:
    return 2 * sum(len(text or "") < _SHORT for text in own.spelt()) > len(own.values)


def _are_answers_of(answers: Field, workings: Field) -> bool:
    if sizes_of(answers) != sizes_of(workings):
        return False
    short, full = (Field.of(list(chain.from_iterable(own.filled()))) for own in (answers, workings))
    if not (short.are_scalars() and full.are_texts() and _are_short(short)):
        return False
    inside = sum(a in b for a, b in zip(short.spelt(), full.spelt(), strict=True) if a and b)
    distinct = [
        sum(len(set(map(repr, each))) for each in own.filled()) for own in (answers, workings)
    ]
    return distinct[0] < distinct[1] and 2 * inside > len(short.values)


def sizes_of(own: Field) -> list[int]:
    return [len(items) if isinstance(items, list) else 0 for items in own.values]


def _in_pairs(records: list[Any], fields: Fields) -> Shape | None:
    """`chosen` and `rejected`, or `pos` and `neg`."""
    keys = [key for key in fields if key and _side(key[0])]
    names = list(dict.fromkeys(k[0] for k in keys if not fields[k].are_numbers()))
    shape = _of_columns(names, records, fields) if names else None
    return shape if shape and shape.preferred else None


def _in_columns(records: list[Any], fields: Fields, finder: Finder) -> Shape | None:
    """`hyp_1`, `hyp_2` and so on."""
    tops = list(dict.fromkeys(key[0] for key in fields if key))
    by_stem = defaultdict(list)
    for name in tops:
        stem = _stem(name)
        if stem and _names_candidates(stem) and not _is_numeric(name, fields):
            by_stem[stem].append(name)
    groups = [names for names in by_stem.values() if len(names) > 1]
    if len(groups) > 1:
        cause = f"the candidates could be in {groups[0][0]} or in {groups[1][0]}, and their likes"
        raise finder.unclear(cause, "candidates", (",".join(groups[0]),))
    return _of_columns(groups[0], records, fields) if groups else None


def _is_numeric(name: str, fields: Fields) -> bool:
    return (name,) in fields and fields[name,].kinds <= {float, bool}


def _of_columns(names: list[str], records: list[Any], fields: Fields) -> Shape:
    if any(isinstance(row, dict) for record in records for row in several(record.get(names[0]))):
        return Shape("keyed", names=names)
    # `score_2` goes with `hyp_2`, and `chosen_score` with `chosen`.
    marks = [_mark(name, names) for name in names]
    companions: list[dict[str, str]] = [{} for _ in names]
    for column, *deeper in filter(None, fields):
        for own, mark in zip(companions, marks, strict=True):
            pattern = rf"{mark}_(.+)|(.+?)_{mark}|(.*[a-z])(?=\d){mark}"
            found = re.fullmatch(pattern, plain(column))
            if found and not deeper and column not in names:
                own[next(filter(None, found.groups()))] = column
    shared = [label for label in companions[0] if all(label in own for own in companions)]
    columns = {
        name: {label: own[label] for label in shared} | {"text": name}
        for name, own in zip(names, companions, strict=True)
    }
    return Shape("wide", columns=columns)


def _mark(name: str, names: list[str]) -> str:
    """What tells a column from the others."""
    if are_places(names):
        return plain(name[len(_stem(name) or "") :]).strip("_.")
    return re.escape(_side(name) or plain(name))


def _in_objects(records: list[Any], finder: Finder) -> Shape | None:
    """Several of a record's objects have a text, each under the name of its system."""
    by_name = defaultdict(list)
    for name, row in chain.from_iterable(record.items() for record in records):
        if isinstance(row, dict) and not _is_of_input(name):
            by_name[name].append(row)
    keys = [_text_key(rows, finder) for rows in by_name.values()]
    keys = [key for key in keys if key and name_of(key) != "output"]
    common = max(keys, key=keys.count, default=None)
    return Shape("keyed", (), common) if common and keys.count(common) > 1 else None


def _in_like_objects(fields: Fields, finder: Finder) -> Shape | None:
    """Where no key has a text's name, several objects with one and the same key may hold them."""
    if finder.proposed("text", fields, bool) or "text" in finder.given:
        return None
    keys = Counter(key[1:] for key, own in fields.items() if key[1:] and own.are_texts())
    return next((Shape("keyed", (), key) for key, n in keys.most_common(1) if n > 1), None)


def _is_of_input(name: str) -> bool:
    return is_within("source", (name,), 1) or is_within("reference", (name,), 1)


def _stem(name: str) -> str | None:
    found = _NUMBERED.fullmatch(name)
    return found and (found[1] or found[3] or "")


def _names_candidates(stem: str) -> bool:
    if plain(stem) == "sentence":  # Those of a pair are both the input.
        return False
    is_usual = tier_of("text", (stem,)) or tier_of("candidates", (stem,))
    return bool(is_usual) or plain(stem) in ("beam", "cand", "gen")
