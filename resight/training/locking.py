"""One training at a time in a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import filelock

from resight.errors import UserError, log

LOCK_FILE = ".training.lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and lock it. The system frees the lock of a process that is killed, so none is ever stale."""
    new = list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
    lock = filelock.FileLock(folder / LOCK_FILE, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{folder}: cannot be made a folder: {error.strerror}. Choose another --out.") from None
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"{folder}: another process is training here. Wait for it, or choose another --out.") from None
    except OSError as error:  # some network file systems have no locks
        log.warning("%s cannot be locked (%s), so start no second training in it.", folder, error.strerror)
    try:
        yield
    finally:
        with suppress(OSError):
            if lock.is_locked:
                (folder / LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):
            for empty in new:
                empty.rmdir()
