"""The two ways to tell users about their input: stop, or carry on and say so."""

import logging
from typing import NamedTuple

log = logging.getLogger("resight")


class UserError(ValueError):
    """A mistake that the user can mend. Its message names the file, the cause and the remedy.

    Commands print it without a traceback and exit with status 2.
    """


class Problem(NamedTuple):
    """Something in a file that was repaired, dropped or skipped."""

    file: str
    message: str


def some_of(names: list[str], count: int = 3) -> str:
    """For a message."""
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if len(names) > count else "")
