"""The types that options are declared with."""

import re
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct

Options = TypeVar("Options", bound=Struct)

Decode = Literal["max-derivation", "max-translation"]
ExportFormat = Literal[
    "moses", "moses-domains", "weights", "vector", "json", "cdec", "joshua", "marian"
]
# In a config file, paths are relative to the file.
File = Annotated[str, Meta(min_length=1, title="FILE")]
NamedFile = Annotated[str, Meta(min_length=1, title="[NAME=]FILE")]
Folder = Annotated[str, Meta(min_length=1, title="DIR")]
Feature = Annotated[str, Meta(min_length=1, title="FEATURE")]
Name = Annotated[str, Meta(min_length=1, title="NAME")]  # Registered, or python:FILE:NAME
Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0, lt=2**62)]
Positive = Annotated[float, Meta(gt=0, le=1e100)]
NonNegative = Annotated[float, Meta(ge=0, le=1e100)]


def doc(description: str) -> Meta:
    return Meta(description=description)


class InMemory(NamedTuple):
    """An object in place of a file: such as qrels, or each input's number for each candidate."""

    name: str
    values: Any

    def __hash__(self) -> int:
        return id(self.values)


class Common(Struct, kw_only=True, frozen=True):
    threads: Annotated[Count | None, doc("cores to use; all by default")] = None
    quiet: Annotated[bool, doc("show no progress")] = False


def split_name(given: str) -> tuple[str, str]:
    """`NAME=FILE` or `FILE`, as a name that may be empty and a path."""
    found = re.fullmatch(r"([\w.-]+)=(.+)", given)
    return (found[1], found[2]) if found else ("", given)
