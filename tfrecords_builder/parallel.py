"""An ordered, bounded map over threads. The image libraries release the GIL, and threads need no fork."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_batches(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None, batch_size: int = 8
) -> Iterator[list[Result]]:
    """The results in the order of the items, a batch at a time, with only a few batches in memory."""
    workers = workers or core_count()
    remaining = iter(items)
    pending: collections.deque[Future[list[Result]]] = collections.deque()
    pool = ThreadPoolExecutor(workers)
    try:
        while batch := list(itertools.islice(remaining, batch_size)):
            pending.append(pool.submit(list, map(function, batch)))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # the garbage collector may get here in one of its threads
