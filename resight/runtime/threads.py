"""Reading ahead while a model runs."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched, chain

from resight.errors import Problem, UserError

MAX_THREADS = 8
MAX_BYTES = 128 * 2**20
"""Of decoded images, in each stage of a stream."""


def prefetched[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int = 4,
    threads: int | None = None,
    size: Callable[[Item], int] = lambda _: 0,
) -> Generator[Result, None, None]:
    """`map`, a few items ahead in threads, and never over MAX_BYTES ahead by their `size`."""
    pool = ThreadPoolExecutor(threads or ahead)
    pending: deque[tuple[int, Future[Result]]] = deque()
    try:
        for item in items:
            pending.append((size(item), pool.submit(function, item)))
            del item  # or it would stay in memory while the next is made
            while len(pending) > ahead or sum(held for held, _ in pending) > MAX_BYTES:
                yield pending.popleft()[1].result()
        while pending:
            yield pending.popleft()[1].result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_batches[Item](items: Iterable[Item], count: int, size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """A batch ends at `count` items, or once it holds MAX_BYTES. A fault in the items comes after those before it."""
    batch, held = [], 0
    try:
        for item in items:
            batch.append(item)
            held += size(item)
            if len(batch) == count or held >= MAX_BYTES:
                yield batch
                batch, held = [], 0
    except UserError:
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])


def in_threads[T](function: Callable[[int], T], indices: Sequence[int]) -> list[T]:
    """Decoding and resizing release the GIL. A thread takes one long run of indices, as small images take no time."""
    run = max(1, -(-len(indices) // min(os.cpu_count() or 1, MAX_THREADS)))
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        return list(chain(*pool.map(lambda some: list(map(function, some)), batched(indices, run))))


def attempt[T](
    read: Callable[[int], T], file: Callable[[int], object], indices: Sequence[int]
) -> tuple[dict[int, T], list[Problem]]:
    """`read` of each image that is readable, by index and in order, and a problem for each of the others."""

    def outcome(index: int) -> T | Problem:
        try:
            return read(index)
        except UserError as error:
            return Problem(str(file(index)), str(error))

    outcomes = dict(zip(indices, in_threads(outcome, indices), strict=True))
    problems = [value for value in outcomes.values() if isinstance(value, Problem)]
    return {index: value for index, value in outcomes.items() if not isinstance(value, Problem)}, problems
