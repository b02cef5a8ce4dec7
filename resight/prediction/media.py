"""Running a model over images, folders and videos, and writing what it found."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from resight.console import progress
from resight.data.images import is_image, read_image, walk, write_image
from resight.errors import Problem, UserError
from resight.files import replacing, write_json
from resight.report.page import counted
from resight.runtime.threads import prefetched

log = logging.getLogger("resight")

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
IMAGES_AT_ONCE = 8
DRAWN = ".drawn"
"""Ends the stem of every copy, so that none can replace an original or be taken for one."""


class Annotator(NamedTuple):
    describe: Callable[[list[np.ndarray]], list[dict[str, Any]]]
    """RGB images -> the JSON values of each."""
    draw: Callable[[np.ndarray, dict[str, Any]], np.ndarray] | None
    finish: Callable[[Path, Iterable[dict[str, Any]]], None] | None = None
    """Writes further files into the folder, from all the records."""


def annotate(annotator: Annotator, sources: Sequence[Path], out: Path) -> list[Problem]:
    """Write predictions.json and drawn copies to `out`. Returns what was unreadable."""
    images, videos = _collect(sources, out)
    records: list[dict[str, Any]] = []
    problems: list[Problem] = []
    try:
        _annotate_images(annotator, images, records, problems)
        for path, target in videos.items():
            try:
                _annotate_video(annotator, path, target, records)
            except _UnreadableVideo as error:
                problems.append(Problem(str(path), str(error)))
    finally:  # an interrupted job keeps what it has
        if records:
            listing = out / "predictions.json"
            listed = records + [{"file": file, "error": message} for file, message in problems]
            write_json(listing, listed)
            if annotator.finish:
                annotator.finish(out, listed)
            log.info("Wrote %s, for %s.", listing, counted(len(records), "image"))
    if not records:
        raise UserError(problems[0].message)
    for problem in problems:
        log.warning("%s", problem.message)
    return problems


def _collect(sources: Sequence[Path], out: Path) -> tuple[dict[Path, Path], dict[Path, Path]]:
    """Images and videos, each with the place for its drawn copy."""
    names: dict[Path, Path] = {}
    for source in sources:
        if source.is_dir():
            files = sorted(Path(parent, name) for parent, name in walk(source))
            found = [path for path in files if (is_image(path.name) or _is_video(path)) and not is_drawn(path)]
            if not found:
                raise UserError(f"{source}: holds no images or videos.")
            names |= {path: path.relative_to(source) for path in found}
        elif source.exists():
            names[source] = Path(source.name)
        else:
            raise UserError(f"{source}: no such file or folder.")
    images: dict[Path, Path] = {}
    videos: dict[Path, Path] = {}
    taken: set[str] = set()
    for path, name in names.items():
        stems = (str(name.with_suffix(f".{number}" if number > 1 else "")) for number in count(1))
        stem = next(stem for stem in stems if stem.casefold() not in taken)
        taken.add(stem.casefold())
        group, suffix = (videos, ".mp4") if _is_video(path) else (images, ".jpg")
        group[path] = out / f"{stem}{DRAWN}{suffix}"
    return images, videos


def is_drawn(path: Path) -> bool:
    return path.stem.endswith(DRAWN)


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _annotate_images(
    annotator: Annotator, targets: dict[Path, Path], records: list[dict[str, Any]], problems: list[Problem]
) -> None:
    def read(path: Path) -> tuple[Path, np.ndarray] | None:
        try:
            return path, read_image(path)
        except UserError as error:
            problems.append(Problem(str(path), str(error)))
            return None

    readable = filter(None, prefetched(read, targets))
    with progress("Predicting") as show:
        while chunk := list(islice(readable, IMAGES_AT_ONCE)):
            for (path, image), found in zip(chunk, annotator.describe([image for _, image in chunk]), strict=True):
                records.append({"file": str(path), **found})
                if annotator.draw:
                    write_image(targets[path], annotator.draw(image, found))
            show((len(records) + len(problems)) / len(targets), f"{len(targets)} images")


class _UnreadableVideo(UserError):
    pass


def _annotate_video(annotator: Annotator, path: Path, target: Path, records: list[dict[str, Any]]) -> None:
    with ExitStack() as stack:
        # An absolute path, which FFmpeg cannot mistake for a URL.
        capture = cv2.VideoCapture(str(path.resolve()))
        stack.callback(capture.release)
        show = stack.enter_context(progress(path.name))
        total, frames, numbers, write = capture.get(cv2.CAP_PROP_FRAME_COUNT), _frames(capture), count(), None
        while chunk := list(islice(frames, IMAGES_AT_ONCE)):
            for frame, found in zip(chunk, annotator.describe(chunk), strict=True):
                records.append({"file": str(path), "frame": next(numbers), **found})
                if annotator.draw:
                    drawn = annotator.draw(frame, found)
                    write = write or _open_writer(
                        stack, target, capture.get(cv2.CAP_PROP_FPS) or 25, drawn.shape[1::-1]
                    )
                    write(drawn)
            show(records[-1]["frame"] / max(total, 1), f"frame {records[-1]['frame'] + 1}")
    decoded = next(numbers)
    # Containers only estimate their length, so a few frames either way mean nothing.
    if not decoded or decoded < 0.9 * total - 2:
        raise _UnreadableVideo(f"{path}: only {decoded} frames could be read. It is damaged, or its codec is unknown.")


def _frames(capture: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def _open_writer(stack: ExitStack, target: Path, rate: float, size: tuple[int, ...]) -> Callable[[np.ndarray], object]:
    scratch = stack.enter_context(replacing(target))
    writer = cv2.VideoWriter(str(scratch.resolve()), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
    stack.callback(writer.release)
    if not writer.isOpened():
        raise UserError(f"{target}: cannot be written. Choose another --out, or use --no-draw.")
    # OpenCV drops a frame of another size without a word, and a caption can enlarge a small one.
    return lambda frame: writer.write(cv2.cvtColor(cv2.resize(frame, size), cv2.COLOR_RGB2BGR))
