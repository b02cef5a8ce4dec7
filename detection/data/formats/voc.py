"""PASCAL VOC XML: the devkit's layout, or XML files anywhere near their images."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import defusedxml.ElementTree
from defusedxml import DefusedXmlException

from detection.data.annotations import Annotations
from detection.data.classes import VOC_CLASSES, clean_name
from detection.data.layout import (
    UNLISTED,
    Reader,
    Source,
    Tree,
    ids_of,
    locate,
    read_lines,
    split_path,
    without_copied_val,
)
from detection.data.repair import NO_ANNOTATION, Draft, around_rotated, boxes_from_corners, log, repair
from resight.data.images import is_image
from resight.data.splits import WHOLE, role_of
from resight.errors import Problem, UserError
from resight.files import read_bytes

FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False, "1": True, "true": True, "yes": True}


class _Object(NamedTuple):
    name: str
    difficult: bool
    corners: tuple[float, float, float, float]


class Record(NamedTuple):
    filename: str
    size: tuple[float, float]
    objects: list[_Object]


def find_voc(tree: Tree) -> list[Source]:
    """One source for each year of a devkit, or else one for the folder."""
    lists = (Path(file).parent for file in tree.files(".txt") if "imagesets" in file.lower())
    roots = sorted({folder.parents[1] for folder in lists if _is_list_folder(folder) and folder != tree.root})
    roots = [root for root in roots if root.is_relative_to(tree.root)]
    if roots:
        return [_Folder(tree if root == tree.root else Tree(root)).source() for root in roots]
    if not tree.files(".xml"):
        return []
    if not tree.images() and tree.root.name.lower() in ("annotations", "xml", "xmls", "labels"):
        return find_voc(Tree(tree.root.parent))
    return [_Folder(tree).source()]


def open_voc_file(file: Path) -> Source:
    """One XML file, or one list of ImageSets/Main."""
    if _is_list_folder(file.parent):
        folder = _Folder(Tree(file.parents[2]))
        return Source(file, {file.stem: partial(folder.read_list, file.stem, read_lines(file))})
    tree = Tree(file.parent)
    folder = _Folder(tree if tree.images() else Tree(file.parent.parent))
    return Source(file, {WHOLE: partial(folder.read, WHOLE, [str(file)], [])})


def is_voc_file(file: Path) -> bool:
    return file.suffix.lower() == ".xml" or _is_list_folder(file.parent)


def from_devkit(corners: Sequence[float]) -> tuple[float, float, float, float]:
    """Pixels counted from 1, both ends included, to continuous ones. Plain IoU then equals the devkit's."""
    x1, y1, x2, y2 = corners
    return x1 - (x1 < x2), y1 - (y1 < y2), x2 - (x2 < x1), y2 - (y2 < y1)  # equal ends, a stray click, stay empty


def _is_list_folder(folder: Path) -> bool:
    return [name.lower() for name in folder.parts[-2:]] == ["imagesets", "main"]


class _Folder:
    """The XML files and images under one root. Each file is parsed once, however many splits hold it."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.xml_files = tree.files(".xml")
        self._records: dict[str, Record | None] = {}

    def source(self) -> Source:
        files = [path for path in map(Path, self.tree.files(".txt")) if _is_list_folder(path.parent)]
        lists = {}
        for file in files:
            if not (ids := read_lines(file)):
                log.warning("%s is empty, so there is no such split.", file)
            elif not _is_class_list(file, ids):
                lists[file.stem] = ids
        splits: dict[str, Reader] = {}
        if lists:
            splits = {name: partial(self.read_list, name, ids) for name, ids in without_copied_val(lists).items()}
            splits[UNLISTED] = partial(self._read_unlisted, sorted(set().union(*lists.values())))
        else:
            groups = self.tree.by_split(self.xml_files)
            splits = {name: partial(self._read_group, name, groups) for name in groups}
        return Source(self.tree.root, splits)

    def read_list(self, name: str, ids: list[str], need_images: bool) -> Annotations:
        ids = list(dict.fromkeys(ids))
        found = self._xml_of(ids)
        missing = [image_id for image_id, file in zip(ids, found, strict=True) if file is None]
        # VOC2012's test download has XML files for a few of its images, which belong to other tasks.
        if len(missing) == len(ids) or (role_of(name) == "test" and len(missing) > len(ids) / 2):
            return self._read_unlabelled(name, ids, need_images)
        problems = [Problem(str(self.tree.root), f"{NO_ANNOTATION}: {item}, listed in {name}") for item in missing]
        return self.read(name, list(dict.fromkeys(filter(None, found))), problems, need_images)

    def read(self, name: str, files: list[str], problems: list[Problem], need_images: bool) -> Annotations:
        records = {file: record for file in files if (record := self._record(file))}
        skipped = [Problem(file, "file skipped, being no VOC annotation") for file in files if file not in records]
        classes = self._classes(list(records.values()))
        labels = {_caseless(name): label for label, name in enumerate(classes)}
        respelled = [
            Problem(
                file, f"class name read in its commonest letter case: {name!r} as {classes[labels[_caseless(name)]]!r}"
            )
            for file, record in records.items()
            for name in sorted({item.name for item in record.objects}.difference(classes))
        ]
        rows = [
            (image, labels[_caseless(item.name)], item.difficult, *item.corners)
            for image, record in enumerate(records.values())
            for item in record.objects
        ]
        images = [self._images[file] for file in records]
        draft = Draft(
            name=name,
            source=self.tree.root,
            format="voc",
            classes=classes,
            class_ids=range(1, len(classes) + 1),
            origins=list(records),
            names=[split_path(image or file)[1] for file, image in zip(records, images, strict=True)],
            files=images,
            image_ids=ids_of(list(records), self.tree.root),
            sizes=[record.size for record in records.values()],
            boxes=boxes_from_corners(rows),
            problems=problems + skipped + respelled,
        )
        return repair(draft, need_images)

    def _read_group(self, name: str, groups: dict[str, list[str]], need_images: bool) -> Annotations:
        first = next(iter(groups))  # also answers for images that lie in no split's folder
        homes = {image: self.tree.split_of(image) for image in self._strays()}
        strays = [image for image, home in homes.items() if (home if home in groups else first) == name]
        return self.read(name, groups[name], [Problem(image, NO_ANNOTATION) for image in strays], need_images)

    def _read_unlisted(self, listed: list[str], need_images: bool) -> Annotations:
        files = sorted(set(self.xml_files).difference(self._xml_of(listed)))
        strays = sorted(set(self._strays()).difference(self._images_of(listed)))
        return self.read(UNLISTED, files, [Problem(image, NO_ANNOTATION) for image in strays], need_images)

    def _read_unlabelled(self, name: str, ids: list[str], need_images: bool) -> Annotations:
        classes = self._classes([]) or VOC_CLASSES
        draft = Draft(
            name=name,
            source=self.tree.root,
            format="voc",
            classes=classes,
            class_ids=range(1, len(classes) + 1),
            origins=[str(self.tree.root)] * len(ids),
            names=ids,
            files=self._images_of(ids),
            image_ids=ids,
            sizes=[(0, 0)] * len(ids),
            boxes=boxes_from_corners([]),
            labelled=False,
        )
        return repair(draft, need_images)

    def _xml_of(self, ids: list[str]) -> list[str | None]:
        found = locate([f"{image_id}.xml" for image_id in ids], self.xml_files)
        if None in found and any(map(is_image, ids)):  # some tools list image files instead of ids
            found = [a or b for a, b in zip(found, locate(ids, self.xml_files, by_stem=True), strict=True)]
        return found

    def _images_of(self, ids: list[str]) -> list[str | None]:
        return locate([name if is_image(name) else f"{name}.xml" for name in ids], self.tree.images(), by_stem=True)

    @cached_property
    def _images(self) -> dict[str, str | None]:
        """The image of each XML file. Its <filename> goes stale when files are renamed, so it comes second."""
        images = self.tree.images()
        found = dict(zip(self.xml_files, locate(self.xml_files, images, by_stem=True), strict=True))
        if free := set(images).difference(found.values()):
            names = {file: record.filename for file in found if not found[file] and (record := self._record(file))}
            found.update(zip(names, locate(list(names.values()), free), strict=True))
        return found

    def _strays(self) -> list[str]:
        return sorted(set(self.tree.images()).difference(self._images.values()))

    def _classes(self, records: list[Record]) -> tuple[str, ...]:
        """Those of the whole data set, so that a class has the same id in every split."""
        if {item.name for record in records for item in record.objects} == set(VOC_CLASSES):
            return VOC_CLASSES
        everything = filter(None, map(self._record, self.xml_files))
        counts = Counter(item.name for record in everything for item in record.objects)
        commonest = {_caseless(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
        return tuple(sorted(commonest.values()))

    def _record(self, file: str) -> Record | None:
        if file not in self._records:
            self._records[file] = parse_xml(file)
        return self._records[file]


def _caseless(name: str) -> str:
    """Names are typed anew for each box, so "Cat" is "cat". Short ones are symbols: "K" is not "k", nor "CO" "Co"."""
    return name.casefold() if len(name) > 2 else name


def _is_class_list(file: Path, lines: list[str]) -> bool:
    """aeroplane_train.txt and the like, which mark each image with 1, 0 or -1."""
    return "_" in file.stem and all(re.fullmatch(r".+\s(-1|0|1)", line) for line in lines[:100])


def parse_xml(file: str) -> Record | None:
    content = read_bytes(Path(file)).lstrip()
    try:
        # Entities are declared with "<!". Files without it can take the C parser, which is several times faster.
        root = defusedxml.ElementTree.fromstring(content) if b"!" in content else ElementTree.fromstring(content)
    except DefusedXmlException:
        raise UserError(f"{file}: declares XML entities, which are refused. Remove its DOCTYPE.") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{file}: not valid XML: {error}. Correct it, and save it as UTF-8.") from None
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    if root.tag == "annotations" and (root.find("image") is not None or root.find("track") is not None):
        raise UserError(f"{file}: is in CVAT's own format. Export as COCO, PASCAL VOC or YOLO instead.")
    if root.tag.lower() != "annotation" and root.find("object/bndbox") is None:
        return None
    size = root.find("size")
    height, width = (0.0 if size is None else _number(file, size, side, "0") for side in ("height", "width"))
    objects = [_parse_object(file, element) for element in root.findall("object")]
    return Record((root.findtext("filename") or "").strip(), (height, width), objects)


def _parse_object(file: str, element: ElementTree.Element) -> _Object:
    # Only direct children count: a <part> has a <name> and a <bndbox> too.
    name, box = clean_name(element.findtext("name") or ""), element.find("bndbox")
    if not name or box is None:
        raise UserError(f"{file}: an <object> has no <{'bndbox' if name else 'name'}>. Complete or remove it.")
    difficult = (element.findtext("difficult") or "").strip().lower()
    if difficult not in FLAGS:
        raise UserError(f"{file}: <difficult> is {difficult!r}. It should be 0 or 1.")
    x1, y1, x2, y2 = from_devkit([_number(file, box, tag) for tag in ("xmin", "ymin", "xmax", "ymax")])
    for attribute in (attribute for group in element.findall("attributes") for attribute in group):
        degrees = (attribute.findtext("value") or "").strip() if attribute.findtext("name") == "rotation" else ""
        if re.fullmatch(r"-?\d+\.\d+", degrees) and float(degrees):  # a user's own attribute of that name may be text
            x1, y1, width, height = around_rotated(x1, y1, x2 - x1, y2 - y1, float(degrees))
            x2, y2 = x1 + width, y1 + height
    return _Object(name, FLAGS[difficult], (x1, y1, x2, y2))


def _number(file: str, parent: ElementTree.Element, tag: str, default: str = "") -> float:
    text = (parent.findtext(tag) or "").strip() or default
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise UserError(f"{file}: <{tag}> is {text!r}. It should be a number of pixels, such as 12 or 12.5.")
