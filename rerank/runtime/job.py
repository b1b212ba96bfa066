"""One call of `train`, as fine-tuning sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rerank.runtime.processes import Group


@dataclass
class Job:
    """Its processes, and what to delete once all of it has succeeded, but not before."""

    group: Group = field(default_factory=Group)
    cleanups: list[Callable[[], None]] = field(default_factory=list)

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for cleanup in () if failure else self.cleanups:
            cleanup()
