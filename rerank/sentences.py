"""What is known about the inputs besides their lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Sentences:
    """Each column has an entry for every sentence id, or is absent."""

    source: Sequence[str] | None = None
    labels: Sequence[str] | None = None  # Domains; "" asks for the global weights
    labels_file: str = "domains"
    source_file: str = "the source"
    keys: Sequence[str] | None = None  # Names of the inputs, in formats that have no numeric ids
    references: Sequence[Sequence[str]] = ()  # Those that came with the lists
    size: int | None = None  # How many inputs there are, if the lists say

    @property
    def count(self) -> int | None:
        column = self.labels if self.source is None else self.source
        return self.size if column is None else len(column)

    def known_to(self, domains: Sequence[str]) -> "Sentences":
        """With empty labels in place of those that are not among `domains`."""
        known = set(domains)
        return replace(
            self, labels=self.labels and [own if own in known else "" for own in self.labels]
        )

    def take(self, ids: np.ndarray) -> "Sentences":
        def taken(column: Sequence[str] | None) -> list[str] | None:
            return None if column is None else [column[i] for i in ids.tolist()]

        columns = {name: taken(getattr(self, name)) for name in ("source", "labels", "keys")}
        return replace(self, **columns, references=(), size=None)  # type: ignore[arg-type]
