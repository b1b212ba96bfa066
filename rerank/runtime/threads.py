"""Threads for the kernels. Results never depend on how many there are."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return _limit.get() or (len(affinity(0)) if affinity else os.cpu_count() or 1)


@contextmanager
def limited_to(threads: int | None) -> Iterator[None]:
    token = _limit.set(threads or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


def threaded_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """Like `map`, in order, reading only a few items ahead so that memory stays bounded."""
    threads = threads or thread_count()
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()

    def alone(item: Item) -> Result:
        with limited_to(1):  # The workers already fill the cores.
            return function(item)

    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(copy_context().run, alone, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def over_ranges(work: Callable[[int, int], object], count: int, grain: int) -> None:
    """Call `work(start, stop)` on ranges that cover `count` items, none much under `grain`."""
    parts = count // grain and min(count // grain, 2 * thread_count())
    if parts < 2:
        work(0, count)
        return
    ranges = ((count * part // parts, count * (part + 1) // parts) for part in range(parts))
    deque(threaded_map(lambda bounds: work(*bounds), ranges), maxlen=0)


def over_shares(work: Callable[[int, int], object], offsets: Any, grain: int) -> None:
    """The same for items of uneven size, so that each range has an equal share of `offsets`."""

    def share(low: int, high: int) -> None:
        start, stop = offsets[:-1].searchsorted([low, high]).tolist()
        if start < stop:
            work(start, stop)

    over_ranges(share, int(offsets[-1]) + 1, grain)
