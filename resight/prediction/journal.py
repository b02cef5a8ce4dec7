"""A prediction job's results, on disk as soon as they exist, so that a killed job loses none and can be resumed.

Each process of each attempt appends JSON lines to a file of its own, in the order of the sources. A source's last line
is the one without a "frame". Reading merges the files, and holds one line of each.
"""

import heapq
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import filelock

from resight.errors import UserError
from resight.files import replacing
from resight.outputs import RECORDS
from resight.prediction.media import Source
from resight.runtime import distributed

type Record = dict[str, Any]

LISTING = "predictions.json"
JOURNALS = "predictions.partial-*.jsonl"
"""They lie beside the listing until the job is done, and then among the folder's hidden records."""


class Journal:
    def __init__(self, out: Path, sources: Sequence[Source]) -> None:
        self.out, self._places = out, {source.file: place for place, source in enumerate(sources)}
        self._stamp = lru_cache(64)(_stamp)
        self._begun = Counter[str]()  # frames of each video

    @contextmanager
    def opened(self, job: Mapping[str, Any], resume: bool, alone: bool) -> Iterator[Callable[[Record], None]]:
        """Yield the function that adds a record. `job` holds all that decides the results.

        A job that needs the folder `alone` makes a data set, in which another job's files would pass for its own.
        """
        hidden, described = self.out / RECORDS, json.dumps(job, sort_keys=True, default=str)
        job_file, first = hidden / "job.json", distributed.rank() == 0
        try:
            with ExitStack() as stack:
                hidden.mkdir(parents=True, exist_ok=True)
                if first:
                    stack.enter_context(filelock.FileLock(hidden / "lock", blocking=False))
                same = job_file.is_file() and job_file.read_text() == described
                self._require_free(same, resume, alone)
                attempt = 1 + max((_attempt(path) for path in self._files()), default=0)
                distributed.gather(None)  # all have looked before one writes
                if first and not (same and resume):
                    for path in self._files():
                        path.unlink()
                    job_file.write_text(described)
                own = self.out / JOURNALS.replace("*", f"{attempt}-{distributed.rank()}")
                distributed.gather(None)
                file = stack.enter_context(own.open("w", buffering=1))
                yield lambda record: print(json.dumps([self._stamp(record["file"]), record]), file=file)
        except filelock.Timeout:
            raise UserError(
                f"{self.out}: another job is writing there. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise UserError(f"{self.out}: cannot be written: {error.strerror}. Mend that, and add --resume.") from None

    def _require_free(self, same_job: bool, resume: bool, alone: bool) -> None:
        unfinished = any(path.stat().st_size for path in self.out.glob(JOURNALS))
        if not same_job and (unfinished or ((resume or alone) and (self.out / LISTING).exists())):
            raise UserError(
                f"{self.out}: holds the {'unfinished ' * unfinished}results of other sources, models or options. "
                "Choose another --out, or give those of that job."
            )
        if unfinished and not resume:
            raise UserError(f"{self.out}: holds an unfinished job. Add --resume to finish it, or choose another --out.")

    def lines(self) -> Iterator[Record]:
        """In order, with the latest attempt's where there are several. Those of files that have changed are void."""
        merged = heapq.merge(*map(self._read, self._files()), key=itemgetter(0))
        return ([*same][-1][1] for _, same in groupby(merged, itemgetter(0)))

    def records(self) -> Iterator[Record]:
        """Those of the listing: one for each image and frame, and then one for each unreadable file."""
        errors = []
        for line in self.lines():
            if "error" in line:
                errors.append(line)
            elif "frames" not in line:
                yield line
        yield from errors

    def frames(self, file: str) -> Iterator[Record]:
        """Those of one video that earlier attempts have described."""
        if file in self._begun:
            own = (line for line in self.lines() if line["file"] == file and "frame" in line)
            yield from islice(own, self._begun[file])

    def waiting(self, sources: Sequence[Source]) -> list[Source]:
        """Those that are not done, or could not be read."""
        done = set()
        for line in self.lines():
            if "frame" in line:
                self._begun[line["file"]] += 1
            elif "error" not in line:
                done.add(line["file"])
        return [source for source in sources if source.file not in done]

    def write_listing(self) -> None:
        with replacing(self.out / LISTING) as scratch, scratch.open("w", -1, "utf-8", "backslashreplace") as file:
            file.write("[")
            for number, record in enumerate(self.records()):
                file.write((",\n" if number else "\n") + json.dumps(record, ensure_ascii=False))
            file.write("\n]\n")

    def finish(self) -> None:
        for path in self.out.glob(JOURNALS):
            path.replace(self.out / RECORDS / path.name)

    def _files(self) -> list[Path]:
        return sorted([*self.out.glob(JOURNALS), *(self.out / RECORDS).glob(JOURNALS)], key=_attempt)

    def _read(self, path: Path) -> Iterator[tuple[tuple[int, float], Record]]:
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError):  # a kill or a full disk can cut the last line short
                    stamp, record = json.loads(line)
                    if record["file"] in self._places and stamp == self._stamp(record["file"]):
                        yield (self._places[record["file"]], record.get("frame", math.inf)), record


def _attempt(path: Path) -> int:
    return int(path.name.split("-")[1])


def _stamp(file: str) -> str:
    with suppress(OSError):
        status = Path(file).stat()
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""
