"""The records by which a table's keys are judged, as a column for each key."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

from rerank.errors import Misread, RerankError, listed, option
from rerank.formats.expected import Expected
from rerank.formats.limits import MAX_DEPTH, TOO_DEEP
from rerank.formats.tables.names import ROLES, Key, dotted, plain, proposals
from rerank.formats.tables.values import Cell, as_number, as_prompt, as_text, value_at
from rerank.settings import REMEMBERED

# Where a row finds a value: in itself, in an array beside the candidates, or in their record.
Level = Literal["row", "array", "record"]

_MOST_KEYS = 1000  # An inner object with more is a dictionary of data, such as tokens.
_NONE = type(None)


@dataclass(slots=True)
class Field:
    values: list[Any]  # One for each record or row; None where it has none
    kinds: set[type]  # Of those that are there
    level: Level = "row"

    @classmethod
    def of(cls, values: list[Any], level: Level = "row") -> "Field":
        return cls(values, set(map(type, values)) - {_NONE}, level)

    def filled(self) -> list[Any]:
        return [value for value in self.values if value is not None and value != ""]

    def are_scalars(self) -> bool:
        return bool(self.kinds) and self.kinds.isdisjoint((list, dict, bytes))

    def are_texts(self) -> bool:
        if list not in self.kinds:
            return bool(self.kinds) and self.kinds <= {str, Cell}
        return all(isinstance(x, str | list) and as_text(x) is not None for x in self.filled())

    def are_numbers(self) -> bool:
        if self.kinds <= {int, float, bool}:
            return bool(self.kinds)
        return all(as_number(value) is not None for value in self.filled())

    def are_lists(self) -> bool:
        return self.kinds == {list} and any(self.values)

    def spelt(self) -> list[Any]:
        """Values that can be hashed, and are equal where they would read as equal."""
        if self.kinds <= {str, Cell}:
            return self.values
        texts = map(as_prompt, self.values)
        return [
            repr(x) if text is None else text for x, text in zip(self.values, texts, strict=True)
        ]


Fields = dict[Key, Field]


def fields_of(records: list[Any], prefix: Key = ()) -> Fields:
    """By the keys of all the values that are no objects themselves."""
    if len(prefix) > MAX_DEPTH:
        raise RerankError(f"{dotted(prefix[:3])}: {TOO_DEEP}")
    whole = Field.of(records)
    if dict not in whole.kinds or prefix[-1:] == ("sparse",):
        return {prefix: whole} if whole.kinds else {}
    objects = [record if isinstance(record, dict) else {} for record in records]
    names = [name for name in dict.fromkeys(chain.from_iterable(objects)) if isinstance(name, str)]
    if len(names) > max(_MOST_KEYS, 2 * max(map(len, objects))):
        return {prefix: whole}
    fields: Fields = {}
    for name in names:
        fields |= fields_of([record.get(name) for record in objects], (*prefix, name))
    return fields


class Finder:
    """Gives roles to keys: those that the user names, or else those that names propose."""

    def __init__(
        self, columns: Sequence[str], table: str, is_whole: bool, expected: Expected
    ) -> None:
        self.table, self.is_whole, self.expected = table, is_whole, expected
        self.given: dict[str, str] = {}
        self.required: set[str] = set()
        self.reasons: dict[str, str] = {}  # By role, where more than its name chose a key
        for column in columns:
            role, equals, key = column.removeprefix(REMEMBERED).partition("=")
            if not equals or role not in ROLES or role in self.given:
                raise RerankError(
                    f"columns: expected ROLE=KEY, once for any of {listed(ROLES, 9)}; "
                    f"not {column!r}"
                )
            self.given[role] = key
            if not column.startswith(REMEMBERED):
                self.required.add(role)
        self.taken = {key for role, key in self.given.items() if role != "features"}
        self.obeyed = {role for role, key in self.given.items() if not key}

    def propose(self, role: str, name: str) -> None:
        """As a model's remembered column does: unless the user named the role."""
        if role not in self.given:
            self.given[role] = name
            self.taken.add(name)
            self.obeyed |= set() if name else {role}

    def named(self, role: str, fields: Fields, rows: list[Any]) -> Key | None:
        """The key that the user gave a role, which then is among `fields`."""
        if not self.given.get(role):
            return None
        key = self.lookup(self.given[role], fields, rows)
        if key is not None:
            self.obeyed.add(role)
        elif role in self.required:
            raise self.lacks(role, self.given[role], fields)
        return key

    def lookup(self, name: str, fields: Fields, rows: list[Any]) -> Key | None:
        for spelling in (str, plain):
            found = [key for key in fields if spelling(dotted(key)) == spelling(name)]
            if found:
                return found[0]
        key = tuple(name.split("."))
        field = Field.of([value_at(row, key) for row in rows])
        if not field.kinds:
            return None
        fields[key] = field
        return key

    def proposed(self, role: str, fields: Fields, fits: Callable[[Field], bool]) -> list[list[Key]]:
        """The free keys whose names propose a role, in groups from the surest down."""
        if role in self.obeyed:
            return []
        groups = (
            [key for key in group if dotted(key) not in self.taken and fits(fields[key])]
            for group in proposals(role, tuple(fields))
        )
        return list(filter(None, groups))

    def single(self, role: str, keys: Sequence[Key], fields: Fields) -> Key:
        """Keys of equal standing must agree."""
        if any(fields[key].values != fields[keys[0]].values for key in keys[1:]):
            raise self.unclear(
                f"{listed(dotted(key) for key in fields if key in keys)} could each be the {role}",
                role,
                keys[0],
            )
        return keys[0]

    def unclear(self, cause: str, role: str, key: Key, *others: str) -> RerankError:
        choices = (option("columns", given) for given in (f"{role}={dotted(key)}", *others))
        return Misread(f"{self.table}: {cause}; choose, as with {' or '.join(choices)}")

    def missing(self, role: str, keys: Iterable[Key], likely: Key = ()) -> RerankError:
        advice = f"name it with {option('columns', f'{role}=KEY')}"
        if likely:
            advice += f", perhaps {role}={dotted(likely)}"
        return self.error(f": no key looks like the {role}; {advice}", keys)

    def lacks(self, role: str, name: str, keys: Iterable[Key]) -> RerankError:
        return self.error(f" has no {name!r} for the {role}", keys)

    def error(self, cause: str, keys: Iterable[Key]) -> RerankError:
        names = listed(filter(None, map(dotted, keys)), 30)
        return Misread(f"{self.table}{cause}; the keys are {names}", is_final=True)
