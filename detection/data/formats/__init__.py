"""One file for each annotation format. A folder that holds several is read as the first of them in `FORMATS`."""

from importlib import import_module

from detection.data.sheet import Format

_FILES = "coco voc yolo cvat labelme label_studio createml via huggingface kitti tables"
_MODULES = [import_module(f"{__name__}.{name}") for name in _FILES.split()]
FORMATS: dict[str, Format] = {module.FORMAT.name: module.FORMAT for module in _MODULES}
