"""Batching and parallel mapping of streams, in bounded memory."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(function: Callable[[T], R], items: Iterable[T], ahead: int, threads: int | None = None) -> Iterator[R]:
    """Applies a function to a stream in threads, and yields the results in order.

    It reads only `ahead` items past the consumer, where `Executor.map` would read the whole stream first.
    """
    pool = ThreadPoolExecutor(threads)
    try:
        yield from map_in(pool, function, items, ahead)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_in(pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """Does what `map_ahead` does, in a pool that is there already."""
    pending: collections.deque[Future[R]] = collections.deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Cuts a stream into lists of `size` items. The last may be shorter."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
