"""The processes that train together, as `torchrun` starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rerank.errors import RerankError
from rerank.runtime.threads import limited_to, thread_count

Value = TypeVar("Value")


@dataclass(frozen=True)
class Group:
    """Every process must make the same calls, in the same order."""

    rank: int = 0
    size: int = 1

    def share(self, count: int) -> np.ndarray:
        """This process's run of `count` positions."""
        return np.array_split(np.arange(count), self.size)[self.rank]

    def gather(self, value: Value) -> list[Value]:
        """Every process's value."""
        values = [value] * self.size
        if self.size > 1:
            from torch import distributed

            with self._talking():
                distributed.all_gather_object(values, value)
        return values

    def total(self, values: np.ndarray) -> np.ndarray:
        if self.size == 1:
            return values
        import torch

        result = torch.tensor(values)
        with self._talking():
            torch.distributed.all_reduce(result)
        return result.numpy()

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = "another process of the job has stopped or cannot be reached"
            raise RerankError(f"rank {self.rank}: {cause}, so no model was saved") from error


def started_by_torchrun() -> bool:
    names = "RANK", "MASTER_ADDR", "MASTER_PORT"
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and all(name in os.environ for name in names)


@contextmanager
def joined_group() -> Iterator[Group]:
    """Processes on one machine divide its cores and GPUs. Only sums travel, so gloo serves all."""
    import torch
    from torch import distributed

    if not started_by_torchrun():
        raise RerankError("distributed training needs two or more processes, started by torchrun")
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    group = Group(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    with group._talking():
        distributed.init_process_group("gloo")
    try:
        with limited_to(max(1, thread_count() // neighbours())):
            yield group
    finally:
        distributed.destroy_process_group()


def neighbours() -> int:
    """How many of the job's processes share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))
