"""Tables and progress on a terminal. Users' text is never read as markup."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from resight.errors import log

SECONDS_BETWEEN_LINES = 20
HARDEST = 20


def is_first_process() -> bool:
    """Of a `torchrun` job: the one that prints and writes."""
    return os.environ.get("RANK", "0") == "0"


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if not is_first_process():
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column, title in enumerate(header):
        table.add_column(Text(title), justify="right" if column else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def print_classes(score_name: str, per_class: Mapping[str, float | None], most: int) -> None:
    """Of more than `most` classes, only the hardest."""
    scored, title = [(name, score) for name, score in per_class.items() if score is not None], "Class"
    if len(scored) > most:
        scored, title = sorted(scored, key=lambda row: row[1])[:HARDEST], f"Hardest of {len(scored)} classes"
    print_table([title, score_name], [(name, percent(score)) for name, score in scored])


@contextmanager
def progress(title: str, done: float = 0) -> Iterator[Callable[[float, str], None]]:
    """Yield `update(share done, detail)`. It moves a bar on a terminal, and logs a line now and then elsewhere."""
    console = Console(stderr=True)
    animated = console.is_terminal and log.isEnabledFor(logging.INFO)
    columns = TextColumn(title, markup=False), BarColumn(), TextColumn("{task.description}", markup=False)
    started = last_line = time.monotonic()
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
    task = bar.add_task("", total=1)
    with bar if animated else nullcontext():

        def update(share: float, detail: str) -> None:
            nonlocal last_line
            now = time.monotonic()
            left = (now - started) * max(1 - share, 0) / max(share - done, 1e-6)
            text = f"{min(share, 1):4.0%}  {detail}  ETA {timedelta(seconds=round(left))}"
            if animated:
                bar.update(task, completed=share, description=text)
            elif now - last_line > SECONDS_BETWEEN_LINES:
                last_line = now
                log.info("%s %s", title, text)

        yield update
