"""The processes that work together, as `torchrun` starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from rerank.errors import RerankError
from rerank.runtime.threads import limited_to, thread_count

Value = TypeVar("Value")


@dataclass(frozen=True)
class Group:
    """Every process must make the same calls, in the same order."""

    rank: int = 0
    size: int = 1
    nccl: Any = None  # The channel from GPU to GPU, if every process has one to itself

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

    def total(self, values: Any) -> np.ndarray:
        """The sum of every process's array or tensor, on the host."""
        if self.size > 1:
            import torch

            values = torch.as_tensor(values).to("cuda" if self.nccl else "cpu", copy=True)
            self.add_up(values)
        return values if isinstance(values, np.ndarray) else values.numpy(force=True)

    def add_up(self, values: Any) -> None:
        """Replace a tensor with the sum of every process's, without waiting for a GPU."""
        if self.size > 1:
            from torch import distributed

            with self._talking():
                distributed.all_reduce(values, group=self.nccl if values.is_cuda else None)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            cause = "another process of the job has stopped or cannot be reached"
            raise RerankError(f"rank {self.rank}: {cause}, so nothing was saved") from error


def started_by_torchrun() -> bool:
    names = "RANK", "MASTER_ADDR", "MASTER_PORT"
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and all(name in os.environ for name in names)


@contextmanager
def joined_group(device: str = "auto") -> Iterator[Group]:
    """Processes on one machine divide its cores and GPUs. Objects travel by gloo, and sums by
    NCCL if every process has a GPU to itself."""
    import torch
    from torch import distributed

    if not started_by_torchrun():
        raise RerankError("distributed training needs two or more processes, started by torchrun")
    # The count includes GPUs on which CUDA cannot start, as with too old a driver.
    gpus = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    if gpus:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
    can_nccl = gpus >= neighbours() and distributed.is_nccl_available()
    group = Group(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    with group._talking():
        distributed.init_process_group("gloo")
    try:
        if all(group.gather(can_nccl)):
            group = replace(group, nccl=distributed.new_group(backend="nccl"))
        with limited_to(max(1, thread_count() // neighbours())):
            yield group
    finally:
        distributed.destroy_process_group()


_scoring: ContextVar[Group | None] = ContextVar("scoring", default=None)


@contextmanager
def scoring_together(device: str) -> Iterator[Group]:
    """Every process goes through the same lists, and they divide the work of any network."""
    with joined_group(device) as group:
        token = _scoring.set(group)
        try:
            yield group
        finally:
            _scoring.reset(token)


def scoring_group() -> Group:
    return _scoring.get() or Group()


def neighbours() -> int:
    """How many of the job's processes share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))
