"""How annotation files are to be read, where the files themselves leave it open or get it wrong.

Every command that reads a data set inherits one of these groups, and hands it to the reader as `reading`.
"""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints

from resight.options.declaring import Options

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "xyxyn", "xywhn", "cxcywhn"]
WrittenFormat = Literal["coco", "yolo", "voc", "cvat", "label-studio", "labelme"]
ClassName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class LabelOptions(Options):
    """Reading labels"""

    label_field: str | None = None
    """The column of a table, or the attribute of a VIA region, that holds the class."""
    class_map: dict[ClassName, ClassName | None] | None = None
    """Rename, merge or drop classes as they are read: '{automobile: car, van: car, unwanted: null}'."""


class ReadingOptions(LabelOptions):
    """Reading boxes"""

    box_format: BoxFormat | None = None
    """What a box's four numbers mean, if not what their format says. A final n stands for fractions of the image."""
    class_names: Path | None = None
    """The classes.txt, data.yaml or notes.json that names the class ids, where there is none or they disagree."""
    class_offset: int = 0
    """Add this to the class id of every box: -1 for YOLO labels that count from 1."""
    crowd: bool = True
    """Ignore boxes that are marked as crowds. --no-crowd makes them objects, as the masks of a CVAT export are."""
    unlabelled: Literal["background", "skip"] | None = None
    """What to do with an image that has no annotation. By default it is background in YOLO, and otherwise skipped."""


class WritingOptions(Options):
    """Writing a data set"""

    format: WrittenFormat
    """The format to write."""


class PredictionFileOptions(Options):
    """Reading a file of predictions"""

    prediction_box_format: BoxFormat | None = None
    """What a detection's four numbers mean, if not xywh in a COCO results file or xyxy in VOC's."""
    prediction_class_offset: int = 0
    """Add this to the category id of every detection."""


AS_STATED = ReadingOptions()
