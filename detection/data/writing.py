"""Writing a data set in any format: naming and copying its images, and never replacing what is there."""

import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from detection.data.export import Export, Labelled, Part, Writer
from detection.data.formats import FORMATS
from detection.data.prelabels import Recorder
from resight.data.images import encode_image, is_image
from resight.errors import UserError, log
from resight.outputs import RECORDS
from resight.prediction.media import shortened
from resight.report.page import counted

type Pictured = tuple[str | np.ndarray, Labelled]
"""An image's file or its pixels, and its labels. Their name is only a wish: it may be taken, or hold folders."""

# What a file system, XML or a link cannot hold, and what would hide a file.
UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|%\ud800-\udfff]|^[\s.]|\s$')
RESERVED_STEMS = "classes", "labels"  # their text files would be read as lists of classes


def entries_of(format: str) -> tuple[str, ...]:
    """What a data set of this format may take up in its folder."""
    writer = _writer(format)
    return *writer.makes, writer.image_folder.partition("/")[0]


def write_data_set(
    out: Path, format: str, classes: Sequence[str], class_ids: Sequence[int | str], splits: Sequence[Part[Pictured]]
) -> None:
    """It is built in a hidden folder, and then moved into `out`."""
    writer, scratch = _writer(format), out / RECORDS / "unfinished"
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        with Recorder(scratch) as recorder:
            placer = _Placer(scratch, writer, recorder)
            parts = [Part(split.name, placer.placed(split), split.labelled) for split in splits]
            writer.write(Export(scratch, classes, class_ids, parts))
        made = sorted(scratch.iterdir())
        if taken := [out / path.name for path in made if os.path.lexists(out / path.name)]:
            raise UserError(f"{taken[0]}: exists, and labels are never replaced. Choose another --out.")
        for path in made:
            path.rename(out / path.name)
    except OSError as error:
        raise UserError(
            f"{out}: cannot be written: {error.strerror} ({error.filename}). Mend that, or choose another folder."
        ) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    title, tally = FORMATS[format].title, placer.tally
    if tally["crowd"]:
        log.warning("%s cannot mark crowds, so leaves out %s.", title, counted(tally["crowd"], "box", "boxes"))
    if tally["difficult"]:
        log.warning("%s cannot mark boxes as difficult, so %d are now plain objects.", title, tally["difficult"])
    images, boxes = counted(tally["image"], "image"), counted(tally["box"], "box", "boxes")
    log.info("Wrote %s with %s to %s, as %s.", images, boxes, out, title)


def _writer(format: str) -> Writer:
    writer = FORMATS[format].writer
    assert writer is not None
    return writer


class _Placer:
    def __init__(self, root: Path, writer: Writer, recorder: Recorder) -> None:
        self.root, self.writer, self.recorder, self.tally = root, writer, recorder, Counter[str]()
        self._owners: dict[Path, dict[str, str]] = defaultdict(dict)
        """In each folder, the file that each stem was given to. Splits that share a folder may share images."""

    def placed(self, split: Part[Pictured]) -> Iterator[Labelled]:
        folder = self.root / self.writer.image_folder.format(split=split.name)
        folder.mkdir(parents=True, exist_ok=True)
        stems = set(RESERVED_STEMS)
        for source, image in split.images:
            image = image._replace(name=self._put(source, image, folder, stems))
            if not self.writer.can_ignore:
                self.tally.update(
                    "crowd" if it.crowd else "difficult" for it in image.boxes if it.crowd or it.difficult
                )
                image = image._replace(boxes=[box for box in image.boxes if not box.crowd])
            if image.is_prelabelled:
                self.recorder.add(image)
            self.tally.update(image=1, box=len(image.boxes))
            yield image

    def _put(self, source: str | np.ndarray, image: Labelled, folder: Path, stems: set[str]) -> str:
        """`stems` are those that the split has used. Images are copied: a link would let tools edit the originals."""
        owners, file = self._owners[folder], source if isinstance(source, str) else ""
        wish, _, suffix = (image.name if is_image("_" + image.name) else f"{image.name}.jpg").rpartition(".")
        wish = shortened(UNSAFE.sub("_", wish))
        for stem in (f"{wish}-{number}" if number > 1 else wish for number in count(1)):
            if (key := stem.casefold()) not in stems and owners.setdefault(key, file) == file:
                stems.add(key)
                break
        path = folder / f"{stem}.{suffix}"
        if isinstance(source, str):
            shutil.copyfile(source, path)
        else:
            path.write_bytes(encode_image(source))
        return path.name
