"""Which key of a table's records holds what."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rerank.data import Reading
from rerank.formats.tables.features import Feature
from rerank.formats.tables.grouping import Grouping
from rerank.formats.tables.names import Key
from rerank.formats.tables.sample import Level
from rerank.formats.tables.shapes import Shape
from rerank.formats.tables.values import value_at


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
    takes_nan: bool = False  # Whether that is a missing score, and no fault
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
