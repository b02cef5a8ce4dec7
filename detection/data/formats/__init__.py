"""One file for each annotation format. A folder that holds several is read as the first of them in `FORMATS`."""

from detection.data.formats import (
    coco,
    createml,
    cvat,
    huggingface,
    kitti,
    label_studio,
    labelme,
    tables,
    via,
    voc,
    yolo,
)

_MODULES = (coco, voc, yolo, cvat, labelme, label_studio, createml, via, huggingface, kitti, tables)
FORMATS = {module.FORMAT.name: module.FORMAT for module in _MODULES}
