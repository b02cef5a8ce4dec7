"""A prediction job's results as a data set, for a person to correct."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from detection.data.export import Box, Labelled, Part
from detection.data.prelabels import FOLDER, copy_records
from detection.data.writing import Pictured, entries_of, write_data_set
from resight.data.images import image_size
from resight.data.splits import WHOLE
from resight.errors import UserError, log
from resight.prediction.journal import Record
from resight.prediction.media import with_frames
from resight.recipes import CONFIG_FILE


@dataclass(frozen=True)
class Prelabeller:
    format: str
    classes: Sequence[str]
    min_score: float
    models: Sequence[str]

    @property
    def entries(self) -> tuple[str, ...]:
        return *entries_of(self.format), FOLDER

    def __call__(self, out: Path, records: Iterable[Record]) -> None:
        if (out / FOLDER).exists():  # the job was finished before, and these may have been corrected since
            return
        split = Part(WHOLE, self._images(records))
        write_data_set(out, self.format, self.classes, range(1, len(self.classes) + 1), [split])
        # There, training on from the model finds it, wherever a labelling tool has taken the data set.
        for run in {Path(model).parent for model in self.models}:
            if (run / CONFIG_FILE).is_file() and not run.samefile(out):
                try:
                    copy_records(out, run)
                except UserError:
                    log.warning("%s cannot be written. Keep %s with the corrected data set.", run, out / FOLDER)

    def _images(self, records: Iterable[Record]) -> Iterator[Pictured]:
        labels, taken = {name: index for index, name in enumerate(self.classes)}, set[str]()
        for number, (record, frame) in enumerate(with_frames(it for it in records if "error" not in it), 1):
            folder, name = os.path.split(file := record["file"])
            if frame is not None:
                name = f"{Path(name).stem}_frame_{record['frame']:06}.jpg"
            if name in taken:
                name = f"{Path(folder).name}_{name}"
            taken.add(name)
            found = zip(record["boxes"], record["labels"], record["scores"], strict=True)
            boxes = [Box(box, labels[label], score=score) for box, label, score in found if score >= self.min_score]
            height, width = image_size(file) if frame is None else frame.shape[:2]
            yield file if frame is None else frame, Labelled(name, height, width, boxes, number, is_prelabelled=True)
