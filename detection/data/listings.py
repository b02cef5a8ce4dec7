"""Data sets whose annotation files each list many images."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from detection.data.annotations import Annotations
from detection.data.class_lists import settle_classes
from detection.data.layout import Reader, Source, by_split
from detection.data.repair import repair
from detection.data.sheet import Format, Sheet
from resight.data.locating import locate, places
from resight.data.splits import WHOLE, is_split_name, role_of
from resight.data.tree import PLAIN_FOLDERS, Tree, name_of, split_path, stem_of
from resight.errors import Problem, UserError, log
from resight.options.reading import ReadingOptions
from resight.prediction.media import is_drawn


def open_listings(path: Path, files: list[Path], format: Format, reading: ReadingOptions) -> Source:
    """`path` is the folder that holds the files, or is the only one of them."""
    if path.is_dir():
        root, names = _root_of(path), [_split_name(file, path, len(files) == 1) for file in files]
    else:
        root = _root_of(path.parent)
        names = [_split_name(path, root.parent if is_split_name(root.name) else root, alone=True)]
    if not format.own_ids:
        return _open_together(path, root, dict(zip(files, names, strict=True)), Sheet(format, reading))
    if reading.class_names:
        log.warning("%s names its own classes, so --class-names is not used for it.", path)
    splits: dict[str, Reader] = {}
    for file, name in zip(files, names, strict=True):
        unique = name if names.count(name) == 1 else "-".join(file.relative_to(path).with_suffix("").parts)
        alone = path.is_dir() and len(files) == 1
        splits[unique] = partial(_read_alone, partial(Sheet, format, reading), file, unique, name, root, alone)
    return Source(path, splits)


def _read_alone(
    new_sheet: Callable[[], Sheet], file: Path, name: str, home: str, root: Path, alone: bool, need_images: bool
) -> Annotations:
    """A file that is a whole split is read only when it is needed: COCO's training file takes seconds."""
    sheet = new_sheet().parse(str(file))
    if need_images:
        sheet.files, near, is_own = _find_images(sheet.names, file, home, root, {})
        for image, times in Counter(sheet.files).items():
            if image and times > 1:
                message = f"image listed more than once, each time with its own boxes: {times} times in {file.name}"
                sheet.problems.append((0, Problem(image, message)))
        for stray in sorted(set(near).difference(sheet.files)) if (alone or is_own) and any(sheet.annotated) else ():
            sheet.unannotated(name_of(stray), stray)
            sheet.ids.append(stem_of(stray))
    return repair(sheet, name, file, need_images)


def _open_together(path: Path, root: Path, files: dict[Path, str], sheet: Sheet) -> Source:
    """Files that name their classes share one sheet, so that all splits number the classes alike."""
    batches, homes, trees = defaultdict(list), list[str](), {root: Tree(root)}
    stems = set(map(stem_of, trees[root].images()))
    for file, name in files.items():
        # LabelImg writes a file for each image, and one that is named after test_1.jpg is no test split.
        batches[file.parent, name if role_of(name) and file.stem not in stems else WHOLE].append(file)
    for (_, name), batch in batches.items():
        first = len(sheet)
        for file in batch:
            sheet.parse(str(file))
        stated = zip(sheet.names[first:], sheet.subsets[first:], strict=True)
        wanted = [f"{subset}/{image}" if subset and not split_path(image)[0] else image for image, subset in stated]
        sheet.files[first:] = _find_images(wanted, batch[0], name, root, trees)[0]
        for subset, image in zip(sheet.subsets[first:], sheet.files[first:], strict=True):
            homes.append(subset if role_of(subset) else name if role_of(name) else trees[root].split_of(image or ""))
    kept = _merge_repeated_images(sheet, homes)
    if path.is_dir() and any(sheet.files):
        for stray in sorted(it for it in set(trees[root].images()).difference(sheet.files) if not is_drawn(Path(it))):
            kept.append(len(sheet))
            sheet.unannotated(name_of(stray), stray)
            homes.append(trees[root].split_of(stray))
    settle_classes(sheet, trees[root])
    paths = [sheet.files[image] or sheet.names[image] for image in kept]
    groups = by_split([homes[image] for image in kept], [sheet.annotated[image] for image in kept], paths)

    def read(name: str, group: list[int], need_images: bool) -> Annotations:
        return repair(sheet.take(kept[index] for index in group), name, path, need_images)

    return Source(path, {name: partial(read, name, group) for name, group in groups.items()})


def _merge_repeated_images(sheet: Sheet, homes: list[str]) -> list[int]:
    """The images that stay. One that a split lists twice gets all its boxes; a list of everything adds nothing."""
    in_splits = {file for file, home in zip(sheet.files, homes, strict=True) if file and home != WHOLE}
    firsts, merged = dict[object, int](), {}
    for image, (file, home) in enumerate(zip(sheet.files, homes, strict=True)):
        if home == WHOLE and file in in_splits:
            continue
        if (first := firsts.setdefault((home, file or image), image)) != image:
            merged[image] = first
            sheet.annotated[first] |= sheet.annotated[image]
            message = f"image listed more than once, and given the boxes of each: again in {sheet.origins[image]}"
            sheet.problems.append((first, Problem(file or "", message)))
    if merged:
        _refuse_rival_exports(sheet, merged)
        sheet.owners = [merged.get(owner, owner) for owner in sheet.owners]
        sheet.problems = [(merged.get(image, image), problem) for image, problem in sheet.problems]
    return list(firsts.values())


def _refuse_rival_exports(sheet: Sheet, merged: dict[int, int]) -> None:
    """Files may each hold some of the classes. Two that draw one class differently are an older and a newer export."""
    drawn = defaultdict[int, dict[object, set[object]]](lambda: defaultdict(set))
    for owner, label, numbers in zip(sheet.owners, sheet.labels, sheet.numbers, strict=True):
        drawn[owner][label].add(tuple(numbers))
    for image, first in merged.items():
        ours, theirs = drawn[image], drawn[first]
        if sheet.origins[image] != sheet.origins[first] and any(ours[it] != theirs[it] for it in ours.keys() & theirs):
            raise UserError(
                f"{sheet.origins[image]}: gives {sheet.names[image]} other boxes than {sheet.origins[first]} does. "
                "Remove the older file, or give the newer one as the data."
            )


def _root_of(folder: Path) -> Path:
    return folder.parent if folder.name.lower() in PLAIN_FOLDERS - {"data", "images"} else folder


def _split_name(file: Path, root: Path, alone: bool) -> str:
    stem = re.sub(r"^(instances|image_info)_|\.coco$", "", file.stem)
    if role_of(stem) and not is_split_name(stem) and not file.name.endswith(".json"):
        words = (word for word in re.split(r"[\W_]+", stem) if role_of(word) == role_of(stem))
        stem = next(words, stem)  # train_labels.csv
    folders = [name for name in file.parent.relative_to(root).parts if name.lower() not in PLAIN_FOLDERS]
    if telling := [name for name in (stem, *reversed(folders)) if role_of(name)]:
        return telling[0]
    if alone and not file.stem.startswith("instances_"):
        return WHOLE
    return folders[-1] if folders and stem in ("_annotations", "annotations", "result", "labels") else stem


def _find_images(
    names: list[str], file: Path, split: str, root: Path, trees: dict[Path, Tree]
) -> tuple[list[str | None], list[str], bool]:
    """Each image's path, all the images of their folder, and whether that folder is the split's own.

    They come from one folder, the split's own if it has one: another split may use the same file names.
    """

    def images_in(folder: Path) -> list[str]:
        if folder not in trees:
            trees[folder] = Tree(folder)
        return trees[folder].images()

    home = _root_of(file.parent)
    own = [home / split, home / "images" / split, root / split, root / "images" / split]
    own += [home] if home != root or is_split_name(root.name) else []
    if role := role_of(split):
        own += sorted(path for path in [*home.glob("*/"), *home.glob("images/*/")] if role_of(path.name) == role)
    for folder in filter(Path.is_dir, dict.fromkeys([*own, home / "images", root])):
        if any(found := locate(names, images := images_in(folder))):
            # A name may say that its image lies elsewhere: LVIS validates on images of COCO's train2017.
            away = [index for index, image in enumerate(found) if not image and places(names[index])]
            elsewhere = locate([names[index] for index in away], images_in(root) if away else [])
            for index, image in zip(away, elsewhere, strict=True):
                found[index] = image if image and places(image)[:1] == places(names[index])[:1] else None
            return found, images, folder in own
    return [os.path.normpath(path) if os.path.isfile(path := file.parent / name) else None for name in names], [], False  # noqa: PTH113
