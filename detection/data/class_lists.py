"""A data set's classes: those that its boxes name, or those that a file lists for their ids."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import msgspec

from detection.data.classes import clean_name, id_key
from detection.data.formats.parsing import read_json
from detection.data.formats.yolo import read_config
from detection.data.sheet import ANY_CLASS, Sheet
from resight.data.spelling import commonest_spellings
from resight.data.tree import Tree, head, name_of, split_path
from resight.errors import Problem, UserError
from resight.files import read_text
from resight.options.reading import ReadingOptions

type Classes = dict[int | str, str]
"""Names by id."""

TEXT_LISTS = ("classes.txt", "labels.txt")
MAX_CLASSES = 100_000


class _Category(msgspec.Struct):
    id: int
    name: str


class _Notes(msgspec.Struct):
    categories: list[_Category]


def listed_classes(tree: Tree, annotations: Iterable[str], reading: ReadingOptions, config: Path | None) -> Classes:
    """Those of the data.yaml and of the lists near the annotations, which must agree. Empty if there are none."""
    if reading.class_names:
        return read_class_list(reading.class_names.expanduser())
    text_lists = TEXT_LISTS[:1] if config else TEXT_LISTS
    files = tree.files(".names", ".labels") + [it for it in tree.files(".txt") if name_of(it).lower() in text_lists]
    files += [file for file in tree.files(".json") if name_of(file) == "notes.json" and b'"categories"' in head(file)]
    if config:  # its folder may hold other data sets
        folders = {
            place for folder in {split_path(file)[0] for file in annotations} for place in Path(folder, "_").parents
        }
        files = [str(config)] * ("names" in read_config(config)) + [it for it in files if Path(it).parent in folders]
    lists = {file: read_class_list(Path(file)) for file in files}
    if not lists:
        return read_class_list(config) if config else {}
    main = str(config) if str(config) in lists else max(lists, key=lambda file: len(lists[file]))
    for file, classes in lists.items():
        for own, name in classes.items():
            if name.casefold() != (other := lists[main].get(own, name)).casefold():
                raise UserError(
                    f"{file}: calls class {own} {name!r}, but {main} calls it {other!r}. Look at a box of that class, "
                    "and then correct the wrong file, or give the right one as --class-names."
                )
    return lists[main]


def read_class_list(file: Path) -> Classes:
    """From a data.yaml, Label Studio's notes.json, or a text file with one name a line."""
    classes: Classes
    if file.suffix.lower() == ".json":
        categories = read_json(file, _Notes, "categories, each with an id and a name").categories
        classes = {category.id: clean_name(category.name) for category in sorted(categories, key=lambda it: it.id)}
    else:
        is_yaml = file.suffix.lower() in (".yaml", ".yml")
        names = _config_names(file) if is_yaml else read_text(file).rstrip().splitlines()
        classes = dict(enumerate(map(clean_name, names)))
    if nameless := [own for own, name in classes.items() if not name] if classes else [0]:
        raise UserError(f"{file}: class {nameless[0]} has no name. Name it, or remove the line.")
    if repeated := [name for name, times in Counter(classes.values()).items() if times > 1]:
        raise UserError(f"{file}: two classes have the name {repeated[0]!r}. Rename one.")
    return classes


def settle_classes(sheet: Sheet, tree: Tree) -> None:
    """Give the sheet of a whole data set its `classes`, and its boxes their ids, so that all splits agree on them."""
    if ANY_CLASS in sheet.marks:
        _lend_class_to_regions(sheet)
    reading, labels = sheet.reading, set(sheet.labels)
    numbered = bool(labels) and all(isinstance(label, int) for label in labels)
    if reading.class_names or (numbered and not sheet.classes):
        sheet.classes = listed_classes(tree, sheet.origins, reading, None)
    if sheet.classes:
        ids = {name: own for own, name in sheet.classes.items()}
        own_ids = {it: it if isinstance(id_key(it), int) else ids.get(clean_name(it), it) for it in labels}
        sheet.labels = [own_ids[label] for label in sheet.labels]
    elif numbered:
        sheet.classes = {own: str(own) for own in sorted(int(label) + reading.class_offset for label in labels)}
    elif reading.class_offset:
        raise UserError(f"{tree.root}: names its classes, so --class-offset needs --class-names to number them.")
    else:
        _number_names(sheet)


def _lend_class_to_regions(sheet: Sheet) -> None:
    """Every box needs a class. A region of all classes takes the commonest that --class-map keeps."""
    pairs, class_map = list(zip(sheet.labels, sheet.marks, strict=True)), sheet.reading.class_map or {}
    counts = Counter(label for label, marks in pairs if marks != ANY_CLASS)
    if kept := [label for label, _ in counts.most_common() if class_map.get(str(label), True)]:
        sheet.labels = [kept[0] if marks == ANY_CLASS else label for label, marks in pairs]


def _number_names(sheet: Sheet) -> None:
    """From 1, in alphabetical order."""
    names = {label: clean_name(label) for label in set(sheet.labels)}
    if nameless := [label for label, name in names.items() if not name]:
        raise UserError(f"{sheet.where(sheet.labels.index(nameless[0]))}: a box has no class. Name it, or remove it.")
    spellings = commonest_spellings(Counter(map(names.__getitem__, sheet.labels)))
    sheet.classes = dict(enumerate(sorted(set(spellings.values())), 1))
    if any(name != spelling for name, spelling in spellings.items()):
        for image, name in sorted(set(zip(sheet.owners, map(names.__getitem__, sheet.labels), strict=True))):
            if name != spellings[name]:
                message = f"class name read in its commonest letter case: {name!r} as {spellings[name]!r}"
                sheet.problems.append((image, Problem(sheet.origins[image], message)))
    ids = {name: own for own, name in sheet.classes.items()}
    own_ids = {label: ids[spellings[name]] for label, name in names.items()}
    sheet.labels = list(map(own_ids.__getitem__, sheet.labels))


def _config_names(file: Path) -> list[str]:
    config = read_config(file)
    names, count = config.get("names"), str(config.get("nc", ""))
    if names is None and count.isdecimal() and int(count) <= MAX_CLASSES:
        return list(map(str, range(int(count))))
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UserError(f"{file}: 'names' should be a list of the classes, or number them from 0 without gaps.")
    if count not in ("", str(len(names))):
        raise UserError(f"{file}: 'nc' is {count}, but 'names' has {len(names)} classes. Make them agree.")
    return names
