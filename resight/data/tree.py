"""What a data set's folder holds.

Paths are strings here: a data set has hundreds of thousands, and `Path` objects would cost seconds.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

from resight.data.images import IMAGE_SUFFIXES, walk
from resight.data.splits import WHOLE, is_split_name, role_of

# Folders that say what kind of file they hold, and nothing about which.
PLAIN_FOLDERS = {"", ".", "..", "annotation", "annotations", "data", "image", "images", "img", "imgs", "jpegimages"}
PLAIN_FOLDERS |= {"label", "labels", "xml", "xmls", "json", "jsons", "image_2", "label_2"}
MASK_FOLDERS = ("SegmentationClass", "SegmentationObject")
HEAD_BYTES = 2**20

_PROSE = re.compile(r"read_?me|licen[cs]e|citation|requirements|croissant", re.I)
_BOX = rb"(bbox|bndbox|bounding.?box|box2d|[xy]_?min|polygon|points|boxes|regions|coordinates)"
# How a text file betrays that it holds boxes or outlines: by a key, a tag, a column or a line of numbers.
_BOX_SIGNS = {
    (".json", ".jsonl", ".ndjson", ".geojson", ".odgt", ".manifest"): rb'(?i)"[\w-]{0,20}'
    + _BOX
    + rb'[\w-]{0,20}"\s*:',
    (".xml",): rb"(?i)<(box|" + _BOX + rb")",
    (".csv", ".tsv"): rb"(?i)\A.*" + _BOX,
    (".txt",): rb"(?m)(^|^[A-Za-z][\w -]{0,40} |\.jpg |\.png )(-?\.?\d[\d.eE+-]*[ \t,]+){3}-?\.?\d",
}
_LABELS = re.compile("label|annot", re.I)
_OF_IMAGES = re.compile(rb"(?i)box|image|img|file|frame|\.(jpe?g|png|bmp|tif|webp)")
_BINARY_SUFFIXES = (".tfrecord", ".record", ".parquet", ".arrow", ".mat", ".xlsx", ".xls", ".ods", ".zip")


class Tree:
    """The files under a folder, by kind, from one walk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.skipped: set[str] = set()
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        self._splits: dict[str, str] = {}
        for parent, name in walk(root, MASK_FOLDERS):
            self._by_suffix[name[name.rfind(".") :].lower()].append(parent + os.sep + name)

    def files(self, *suffixes: str) -> list[str]:
        found = (file for suffix in suffixes for file in self._by_suffix.get(suffix, ()))
        return sorted(file for file in found if file not in self.skipped)

    def images(self) -> list[str]:
        return self.files(*IMAGE_SUFFIXES)

    def data_files(self) -> list[str]:
        """Those that could hold annotations, in any format."""
        files = self.files(*chain.from_iterable(_BOX_SIGNS), *_BINARY_SUFFIXES)
        return [file for file in files if not _PROSE.match(name_of(file))]

    def box_files(self) -> Iterator[str]:
        """Those that speak of boxes or outlines, in any format. Beside folders of classes, they must concern images."""
        images = self.images()
        folders, stems = {split_path(image)[0] for image in images}, set(map(_first_part, images))
        for file in self.data_files():
            signs = [sign for kind, sign in _BOX_SIGNS.items() if file.lower().endswith(kind)]
            if signs and re.search(signs[0], content := head(file)[:100_000]):
                among_labels = split_path(file)[0] in folders or _LABELS.search(file[len(str(self.root)) :])
                if len(folders) < 2 or among_labels or _first_part(file) in stems or _OF_IMAGES.search(content):
                    yield file

    def split_of(self, file: str) -> str:
        """The split that a file's folders name, as in train/images/, images/train/ or obj_train_data/."""
        folder = file.rpartition(os.sep)[0]
        if folder not in self._splits:
            names = Path(os.path.relpath(folder, self.root)).parts if Path(folder).is_relative_to(self.root) else ()
            inner = [name for name in names[self._wrappers :] if role_of(name)]
            telling = [*filter(is_split_name, inner), *inner, *filter(role_of, names), WHOLE]
            self._splits[folder] = re.sub(r"^obj_(.+)_data$", r"\1", telling[0])
        return self._splits[folder]

    @cached_property
    def _wrappers(self) -> int:
        """How many folders enclose every image. One that is called "test" is no split if train/ lies inside it."""
        folders = {image.rpartition(os.sep)[0] for image in self.images()}
        return len(Path(os.path.commonpath(folders)).parts) - len(self.root.parts) if folders else 0


def head(file: str) -> bytes:
    """A file's beginning, for recognising it. Without a BOM or zeros, so that UTF-16 is recognised too."""
    try:
        with open(file, "rb", buffering=0) as handle:  # noqa: PTH123
            content = handle.read(min(os.fstat(handle.fileno()).st_size, HEAD_BYTES))
    except OSError:  # if the file is needed after all, reading it will say why not
        return b""
    return content.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"").lstrip()


def split_path(path: str) -> tuple[str, str]:
    """(folder, name) of a path written on any system."""
    folder, _, name = path.replace("\\", "/").rpartition("/")
    return folder, name


def name_of(path: str) -> str:
    return split_path(path)[1]


def stem_of(path: str) -> str:
    return name_of(path).rsplit(".", 1)[0]


def _first_part(path: str) -> str:
    return name_of(path).partition(".")[0].lower()
