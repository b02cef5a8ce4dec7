"""CIFAR-10 and CIFAR-100 in their own files, the Python or the binary version."""

__lazy_modules__ = ["torchvision.datasets"]

import codecs
import io
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torchvision.datasets import CIFAR10, CIFAR100, utils

from classification.data.folders import Readers
from classification.data.split import Split
from resight.errors import UserError
from resight.files import read_bytes, read_text

IMAGE_BYTES = 3 * 32 * 32
_BATCHES = [f"data_batch_{number}" for number in range(1, 6)]
# By the file of class names: the training files and the test file.
_VERSIONS = {
    "batches.meta": (_BATCHES, "test_batch"),
    "batches.meta.txt": ([f"{name}.bin" for name in _BATCHES], "test_batch.bin"),
    "meta": (["train"], "test"),
    "fine_label_names.txt": (["train.bin"], "test.bin"),
}


def cifar(root: Path) -> Readers:
    """`root` is the unpacked archive, or the folder that it was unpacked in."""
    found = [
        (folder / names, train, test)
        for folder in (root, *sorted(root.glob("cifar-*")))
        for names, (train, test) in _VERSIONS.items()
        if (folder / names).is_file() and (folder / test).is_file()
    ]
    if len(found) > 1:
        raise UserError(f"{root}: holds several data sets. Give one, such as {found[0][0].parent}.")
    return {
        split: partial(_read, split, names, files)
        for names, train, test in found
        for split, files in (("train", train), ("test", [test]))
    }


def download(name: str, root: Path) -> None:

    source = CIFAR10 if name == "cifar10" else CIFAR100
    if root.name != source.base_folder and not (root / source.base_folder).is_dir():
        try:
            utils.download_and_extract_archive(source.url, root, filename=source.filename, md5=source.tgz_md5)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"{source.url}: cannot be downloaded ({error}). Fetch it and unpack it in {root}."
            ) from None


def _read(split: str, names_file: Path, files: list[str]) -> Split:
    path, binary = names_file, names_file.suffix == ".txt"
    names, labels, rows = [], [], []
    try:
        classes = read_text(path).split() if binary else _entry(_unpickle(path), "label_names")
        for file in files:
            path = names_file.with_name(file)
            if binary:  # a record is the class (in CIFAR-100, after its superclass) and the pixels
                lead = 2 if names_file.name.startswith("fine") else 1
                records = np.frombuffer(read_bytes(path), np.uint8).reshape(-1, lead + IMAGE_BYTES)
                numbers, pixels = records[:, lead - 1], records[:, lead:]
            else:
                content = _unpickle(path)
                numbers, pixels = np.array(_entry(content, "labels")), np.asarray(content["data"], np.uint8)
            if not 0 <= numbers.min() <= numbers.max() < len(classes):
                raise ValueError("a label has no name")
            rows.append(pixels.reshape(len(numbers), 3, 32, 32).transpose(0, 2, 3, 1))
            labels.append(numbers.astype(np.int64))
            names += [f"{file}#{position}" for position in range(len(numbers))]
    except UserError:
        raise
    except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}: not one of CIFAR's files, or damaged ({error}). Download it again.") from None
    images = np.ascontiguousarray(np.concatenate(rows))
    return Split(split, names_file.parent, tuple(classes), np.array(names), np.concatenate(labels), images)


def _entry(content: dict[str, Any], key: str) -> Any:
    return content[key] if key in content else content[f"fine_{key}"]


def _unpickle(path: Path) -> Any:
    return _ArrayUnpickler(io.BytesIO(read_bytes(path)), encoding="latin1").load()


class _ArrayUnpickler(pickle.Unpickler):
    """Builds plain values and arrays, and refuses whatever else a file asks for, which could run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("_codecs", "encode"): codecs.encode,  # how Python 3 writes bytes in the old protocol
        }
        if (found := allowed.get((module.replace("._core", ".core"), name))) is None:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return found
