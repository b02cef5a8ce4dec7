"""Which format a path holds, and so which data sets."""

import re
from collections.abc import Iterator
from pathlib import Path

from detection.data.account import UNLISTED
from detection.data.formats import FORMATS, yolo
from detection.data.imagenet import DET, find_imagenet
from detection.data.layout import Source
from detection.data.listings import open_listings
from detection.data.per_image import PREDICTIONS, PerImageSet, UnmatchedError
from detection.data.sheet import Format
from detection.data.split_lists import config_lists, folder_lists, image_sets, is_list_folder, read_list, root_of_lists
from resight.data.archives import unpacked
from resight.data.splits import WHOLE, role_of
from resight.data.tables import RESULTS, TABLE_SUFFIXES
from resight.data.tree import PLAIN_FOLDERS, Tree, head, name_of
from resight.errors import UserError, log, some_of
from resight.options.reading import AS_STATED, ReadingOptions


def open_sources(data: Path, reading: ReadingOptions = AS_STATED) -> list[Source]:
    """The data set at a path; for a VOC devkit, one for each year."""
    path = unpacked(Path(data).expanduser())
    if not path.exists():
        raise UserError(f"{data}: no such file or folder. Check the path.")
    if path.is_file():
        sources, unread = _open_file(path.parent.resolve() / path.name, reading), [str(data)]
    elif not (sources := find_imagenet(path.resolve(), reading)):
        sources = find_sources(tree := Tree(path.resolve()), reading)
        unread = [] if sources else list(tree.box_files()) or tree.data_files()
    if sources:
        return sources
    cause = f"cannot read the annotations in {some_of(unread)}" if unread else "holds no annotations"
    titles = ", ".join(format.title for format in FORMATS.values())
    raise UserError(f"{data}: {cause}. Give the folder or .zip that your tool exported, as one of: {titles}.")


def has_annotations(data: Path) -> bool:
    """Whether a path is meant as detection data, be it in a format that can be read or not."""
    path = unpacked(data)
    if not path.is_dir():
        return path.suffix.lower() not in (*TABLE_SUFFIXES, ".jsonl") or _format_of(str(path)) is not None
    if path.resolve().parts[-2:] == ("Data", DET):  # its annotations lie in another folder
        return True
    tree = Tree(path.resolve())
    is_only_config = not tree.images() and tree.files(".yaml", ".yml")
    # Any line of numbers looks like YOLO's, so those files count only if they may concern the images.
    return bool(is_only_config or any(tree.box_files()) or any(it is not yolo.FORMAT for it in _formats_in(tree)))


def find_sources(tree: Tree, reading: ReadingOptions) -> list[Source]:
    """Those of the first format that the folder's layout fits, unless a later one has its splits and more."""
    if config := _config_in(tree):
        return [_open_config(tree.root, config, tree, reading)]
    wanted = {role_of(tree.split_of(image)) for image in tree.images()} & {"train", "val"}
    best, covered, unmatched = list[Source](), set[str | None](), None
    for format in _formats_in(tree):
        try:
            sources = [it for it in _open_folder(tree, format, reading) if it.splits.keys() - {UNLISTED}]
        except UserError as error:
            if not (best or isinstance(error, UnmatchedError)):
                raise
            unmatched = unmatched or error
            continue
        roles = {role_of(name) for source in sources for name in source.splits if name != UNLISTED}
        if not best or roles > covered:
            best, covered = sources, roles
        elif lost := (roles - covered) & wanted:
            message = "%s: its %s split is in another format, %s, and is not read. Convert it to that of the rest."
            log.warning(message, tree.root, min(map(str, lost)), format.title)
        if best and (None in covered or wanted <= covered):
            break
    if unmatched and not best:
        raise unmatched
    return best


def _formats_in(tree: Tree) -> Iterator[Format]:
    def holds(format: Format) -> bool:
        return any(format.recognises(file, head(file)) for file in _candidates(tree, format))

    counts = {format: len(tree.files(*format.suffixes)) for format in FORMATS.values() if format.per_image}
    for format in filter(holds, FORMATS.values()):
        # LabelImg saves a few files in another format when its button is pressed by mistake.
        yield from (
            other for other in counts if format.per_image and counts[other] > 4 * counts[format] and holds(other)
        )
        yield format


def _candidates(tree: Tree, format: Format) -> Iterator[str]:
    for file in tree.files(*format.suffixes):
        is_result = file.lower().endswith(TABLE_SUFFIXES) and RESULTS.search(name_of(file))
        if not (is_result or (format.background and PREDICTIONS.search(Path(file[len(str(tree.root)) :]).as_posix()))):
            yield file


def _format_of(file: str) -> Format | None:
    formats = (format for format in FORMATS.values() if file.lower().endswith(format.suffixes))
    return next((format for format in formats if format.recognises(file, head(file))), None)


def _open_folder(tree: Tree, format: Format, reading: ReadingOptions) -> list[Source]:
    if not format.per_image:
        candidates = list(_candidates(tree, format))
        found = {file for file in candidates if format.recognises(file, head(file))}
        # A split's file may be damaged, or have no box to be recognised by. It is still named like the others.
        names = set() if format.own_ids else {name_of(file) for file in found}
        names |= {re.sub("train(ing)?", val, name) for name in names for val in ("val", "valid", "validation")}
        files = [Path(file) for file in candidates if file in found or name_of(file) in names]
        return [open_listings(tree.root, files, format, reading)]
    if tree.root.name.lower() in PLAIN_FOLDERS - {"data"} and not tree.images():
        tree = Tree(tree.root.parent)
    roots = sorted({root_of_lists(file.parent) for file in image_sets(tree)})
    trees = [tree if root == tree.root else Tree(root) for root in roots] or [tree]
    return [PerImageSet(it.root, it, format, reading, folder_lists(it)).source() for it in trees]


def _open_file(file: Path, reading: ReadingOptions) -> list[Source]:
    suffix = file.suffix.lower()
    if re.fullmatch(r"LOC_\w+_solution\.csv", file.name) or suffix in (".names", ".data") or file.name == "classes.txt":
        return open_sources(file.parent, reading)
    if suffix in (".yaml", ".yml"):
        return [_open_config(file, file, Tree(file.parent), reading)]
    if is_list_folder(file.parent):
        tree = Tree(root_of_lists(file.parent))
        format = next((format for format in _formats_in(tree) if format.per_image), FORMATS["voc"])
        source = PerImageSet(tree.root, tree, format, reading, {file.stem: read_list(file, tree.images())}).source()
        return [Source(file, {name: read for name, read in source.splits.items() if name != UNLISTED})]
    # A damaged file is refused by the reader that its suffix suggests, which says what is wrong with it.
    is_damaged = suffix == ".xml" or (suffix == ".json" and (b'"images"' in head(str(file)) or not head(str(file))))
    format_of_file = _format_of(str(file)) or (FORMATS["voc" if suffix == ".xml" else "coco"] if is_damaged else None)
    if format_of_file is None:
        return []
    if not format_of_file.per_image:
        return [open_listings(file, [file], format_of_file, reading)]
    tree = Tree(file.parent)
    tree = tree if tree.images() else Tree(file.parent.parent)
    folder = PerImageSet(tree.root, tree, format_of_file, reading, {WHOLE: [str(file)]})
    return [Source(file, {WHOLE: folder.source().splits[WHOLE]})]


def _config_in(tree: Tree) -> Path | None:
    """The data.yaml of a folder that has YOLO labels, or has no annotations of its own."""
    configs = [Path(file) for file in tree.files(".yaml", ".yml") if yolo.is_config(file)]
    labels = (file for file in _candidates(tree, yolo.FORMAT) if yolo.recognises(file, head(file)))
    if not configs or (tree.data_files() and not any(labels)):
        return None
    depth = min(len(file.parts) for file in configs)
    configs = [file for file in configs if len(file.parts) == depth]
    configs = [file for file in configs if file.stem == "data"] or configs
    if len(configs) > 1:
        raise UserError(f"{tree.root}: holds both {configs[0]} and {configs[1]}. Give one of them as the data.")
    return configs[0]


def _open_config(path: Path, file: Path, tree: Tree, reading: ReadingOptions) -> Source:
    config = yolo.read_config(file)
    lists = config_lists(file, config, tree) or folder_lists(tree)
    source = PerImageSet(file, tree, yolo.described_by(config), reading, lists, file).source()
    if not source.splits.keys() - {UNLISTED}:
        raise UserError(f"{file}: finds no images, whose sizes YOLO labels need. Add them, or correct its paths.")
    return Source(path, source.splits)
