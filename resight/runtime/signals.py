"""Putting off Ctrl-C and SIGTERM until work can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Yield a list that collects Ctrl-C and SIGTERM, so that a step can finish. A third signal interrupts."""
    caught: list[int] = []

    def note(number: int, _frame: object) -> None:
        caught.append(number)
        if len(caught) > 2:  # under torchrun, one Ctrl-C arrives twice
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def exit_for(number: int) -> BaseException:
    """What to raise once the work is saved."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
