"""Putting off Ctrl-C and SIGTERM until work can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def handling(handler: Callable[[int, Any], object], *numbers: int) -> Iterator[None]:
    """For as long as the block lasts. Only the main thread can take signals."""
    with ExitStack() as undo:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Yield a list that collects Ctrl-C and SIGTERM, so that a step can finish. A third signal interrupts."""
    caught: list[int] = []

    def note(number: int, _frame: object) -> None:
        caught.append(number)
        if len(caught) > 2:  # under torchrun, one Ctrl-C arrives twice
            raise KeyboardInterrupt

    with handling(note, signal.SIGINT, signal.SIGTERM):
        yield caught


def exit_for(number: int) -> BaseException:
    """What to raise once the work is saved."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
