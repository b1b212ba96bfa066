"""Noticing that a file is no longer what a store was made from."""

import hashlib
from pathlib import Path

import msgspec

from rerank.formats.outputs import FilePath


class Source(msgspec.Struct, frozen=True):
    path: str
    size: int
    modified: int  # Nanoseconds
    sha256: str

    @classmethod
    def of(cls, path: FilePath) -> "Source":
        file = Path(path).absolute()
        return cls(str(file), file.stat().st_size, file.stat().st_mtime_ns, digest(file))

    def has_changed(self) -> bool:
        """A file that is gone has not: a store may outlive its sources, or move without them."""
        file = Path(self.path)
        if not file.is_file():
            return False
        touched = file.stat().st_mtime_ns != self.modified
        return file.stat().st_size != self.size or (touched and digest(file) != self.sha256)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
