"""Reading ahead while a model runs."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from resight.errors import Problem, UserError

MAX_THREADS = 8


def prefetched[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 4
) -> Iterator[Result]:
    """`map`, a few items ahead in threads. Unlike `Executor.map`, it never holds more than those."""
    with ThreadPoolExecutor(ahead) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_threads[T](function: Callable[[int], T], indices: Sequence[int]) -> list[T]:
    """Decoding and resizing release the GIL. A thread takes one long run of indices, as small images take no time."""
    run = max(1, -(-len(indices) // min(os.cpu_count() or 1, MAX_THREADS)))
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        runs = pool.map(lambda start: list(map(function, indices[start : start + run])), range(0, len(indices), run))
        return [value for values in runs for value in values]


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
