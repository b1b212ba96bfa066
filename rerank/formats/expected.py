"""What a model and its features need of lists, as far as that decides how they are read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Expected:
    fuses: bool | None = None  # Whether the lists are several runs; None if only they can tell
    runs: tuple[str, ...] = ()  # Those of a model
    columns: tuple[str, ...] = ()  # The features that must come with the rows, but for the runs'
    may_lack: frozenset[str] = frozenset()  # Those of them that had empty cells in training
    needs_source: bool = False
    needs_text: bool = False  # As against the names of documents
    is_whole: bool = False  # Whether one list's result may depend on all the others
    # A request is too small to guess from. Its keys get their roles by their names alone.
    is_request: bool = False
