"""Five guesses for each image, in the files that ILSVRC's server and Kaggle take."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from detection.data.imagenet import INCLUSIVE_END
from resight.files import write_text


def write_submissions(folder: Path, records: Iterable[Mapping[str, Any]], class_ids: Mapping[str, int | str]) -> None:
    """submission.txt and submission.csv, from the records of predictions.json.

    ILSVRC knows an image by its line, so an unreadable one keeps an empty line. Frames of videos are left out.
    """
    images = sorted((it for it in records if "frame" not in it), key=lambda it: Path(it["file"]).name)
    lines, table = [], io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["ImageId", "PredictionString"])
    for image in images:
        boxes = np.reshape(image.get("boxes", []), (-1, 4)).round().astype(int)
        boxes = np.maximum(boxes - INCLUSIVE_END, np.tile(boxes[:, :2], 2))
        guesses = [(name, " ".join(map(str, box))) for name, box in zip(image.get("labels", []), boxes, strict=True)]
        lines.append(" ".join(f"{class_ids[name]} {box}" for name, box in guesses) + "\n")
        writer.writerow([Path(image["file"]).stem, " ".join(f"{name} {box}" for name, box in guesses)])
    write_text(folder / "submission.txt", "".join(lines))
    write_text(folder / "submission.csv", table.getvalue())
