"""What a command may replace: only a file that Resight wrote and nobody has changed, and even that is kept.

A hidden folder beside the files lists the digests of what was written there, and takes the earlier versions.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from threading import Lock

from resight.checkpoints.format_2_outputs import results_in
from resight.errors import UserError, log

RECORDS, LEDGER = ".resight", "written"


class _Guard:
    def __init__(self, inputs: Iterable[str | Path | None]) -> None:
        self._inputs = {Path(path).expanduser().resolve() for path in inputs if path}
        self._written: dict[Path, set[str]] = {}
        self._archives: dict[Path, Path] = {}
        self._lock = Lock()

    def earlier(self, path: Path) -> str | None:
        """The digest of the earlier result at `path`, if there is one. Anything else there is refused."""
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return None
        if path.resolve() in self._inputs:
            raise UserError(f"{path}: is an input of this command, and would be overwritten. Choose another name.")
        digest, folder = path.is_file() and file_digest(path), path.parent
        with self._lock:
            if digest not in self._written.get(folder, ()):
                self._written[folder] = _written_in(folder)
        if not digest or digest not in self._written[folder]:
            raise UserError(
                f"{path}: exists, and Resight did not write it, or it has been changed since. "
                "Choose another name or folder, or remove it."
            )
        return digest

    def make_room(self, scratch: Path, path: Path) -> None:
        earlier, new, records = self.earlier(path), file_digest(scratch), path.parent / RECORDS
        if earlier == new:
            return
        with self._lock:
            records.mkdir(exist_ok=True)
            digests = [new] if (records / LEDGER).is_file() else [*_written_in(path.parent), new]
            with (records / LEDGER).open("a") as ledger:
                ledger.write("".join(f"\n{it}" for it in digests))  # a line that a full disk cut short spoils no other
            if earlier:
                if records not in self._archives:
                    names = (records / f"earlier-{number}" for number in count(1))
                    self._archives[records] = next(name for name in names if not name.exists())
                    self._archives[records].mkdir(exist_ok=True)
                    log.info("Earlier results that are replaced move to %s.", self._archives[records])
                path.replace(self._archives[records] / path.name)


def _written_in(folder: Path) -> set[str]:
    ledger = folder / RECORDS / LEDGER
    return set(ledger.read_text().split() if ledger.is_file() else map(file_digest, results_in(folder)))


_guards: list[_Guard] = []


@contextmanager
def protected(planned: Iterable[Path | None], inputs: Iterable[str | Path | None] = ()) -> Iterator[None]:
    """Guard every write through `resight.files`, in any thread. The `planned` files are checked before any work."""
    guard, paths = _Guard(inputs), [path for path in planned if path]
    for path, uses in Counter(path.resolve() for path in paths).items():
        if uses > 1:
            raise UserError(f"{path}: two of this command's outputs have that name. Choose another for one.")
    for path in paths:
        guard.earlier(path)
        folder = next(folder for folder in path.absolute().parents if folder.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UserError(f"{path}: cannot be written, as {folder} is no writable folder. Choose another place.")
    _guards.append(guard)
    try:
        yield
    finally:
        _guards.remove(guard)


def make_room(scratch: Path, path: Path) -> None:
    """Before the finished file `scratch` takes the place of `path`."""
    if _guards:  # the outermost is a command's, which knows all its inputs
        _guards[0].make_room(scratch, path)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
