"""What is known about the inputs besides their lists."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rerank.data.texts import Texts
from rerank.errors import listed


@dataclass
class Reading:
    """What a reader chose, and why: for the check, the log and `inspect`."""

    name: str = ""
    shape: str = ""
    roles: dict[str, tuple[str, str]] = field(default_factory=dict)  # Each one's key, and why
    features: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # Why other numbers are no features
    notes: list[str] = field(default_factory=list)
    guessed: set[str] = field(default_factory=set)  # The roles that the user did not name
    doubts: set[str] = field(default_factory=set)  # Those that only the whole input can confirm
    files: list[str] = field(default_factory=list)
    file_rows: list[int] = field(default_factory=list)
    order: str = ""  # The feature that orders each list, or "text"; "" for the file's order
    is_shuffled: bool = False  # Whether the inputs' order says nothing
    # Where several retrievers' records of a document make one row: each record's row, as read
    merged: np.ndarray | None = field(default=None, compare=False, repr=False)
    plan: Any = field(default=None, compare=False, repr=False)  # A table's `Roles`

    def summary(self) -> str:
        parts = []
        if renamed := [f"{role}={key}" for role, (key, _) in self.roles.items() if key != role]:
            parts.append(f"took {' '.join(renamed)}")
        if "features" in self.guessed:
            parts.append(f"the features are {listed(self.features, 30) or 'none'}")
        if hidden := [key for key, cause in self.left.items() if "answer" in cause]:
            parts.append(f"left out, as they may give the answer away: {listed(hidden)}")
        return "; ".join(parts + self.notes)


@dataclass(frozen=True)
class Inputs:
    """Each column has an entry for every id, or is absent."""

    source: Sequence[str] | None = None
    labels: Sequence[str] | None = None  # Domains; "" asks for the global weights
    labels_file: str = "domains"
    source_file: str = "the source"
    keys: Sequence[str] | None = None  # Names of the inputs, in formats that have no numeric ids
    references: Sequence[Texts] = ()
    size: int | None = None  # How many inputs there are, if the lists say
    targets: Sequence[Sequence[str]] = ()  # Each input's references, if they came with the lists
    systems: Sequence[str] = ()  # What the rows' "system" numbers stand for; or the runs, if none
    has_numeric_keys: bool = False
    has_text: bool = True  # False where the rows' texts only name documents, as in a TREC run
    has_spare_features: bool = False  # Whether they were merely found, so a model may ignore some
    reading: Reading | None = None

    @property
    def count(self) -> int | None:
        column = self.labels if self.source is None else self.source
        return self.size if column is None else len(column)

    def known_to(self, domains: Sequence[str]) -> "Inputs":
        """With empty labels in place of those that are not among `domains`."""
        known = set(domains)
        return replace(self, labels=self.labels and [x * (x in known) for x in self.labels])

    def take(self, ids: np.ndarray) -> "Inputs":
        source, labels, keys = (
            None if column is None else [column[i] for i in ids.tolist()]
            for column in (self.source, self.labels, self.keys)
        )
        references = [reference.take(ids) for reference in self.references]
        columns: Any = {"source": source, "labels": labels, "keys": keys, "size": None}
        return replace(self, **columns, references=references, targets=())
