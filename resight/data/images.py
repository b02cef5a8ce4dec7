"""Finding, decoding and writing images. Inside Resight an image is upright RGB, uint8 [height, width, 3]."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from resight.errors import UserError
from resight.files import read_bytes, write_bytes

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)
MAX_PIXELS = 2**30  # OpenCV's limit, which it checks in the header

ImageSource = str | os.PathLike[str] | np.ndarray


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_hidden(name)


def walk(folder: Path, skipped: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """(folder, name) of every file at any depth, without hidden files, hidden folders and `skipped` folders."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            # A link to a folder above would be walked again and again.
            if not (is_hidden(name) or name in skipped or here.is_relative_to((here / name).resolve()))
        ]
        yield from ((parent, name) for name in names if not is_hidden(name))


def find_images(folder: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, name in walk(folder) if is_image(name))


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    # Decoding from bytes rejects a truncated file, which cv2.imread would fill with grey.
    encoded = np.frombuffer(read_bytes(Path(path)), np.uint8)
    try:
        image = cv2.imdecode(encoded, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH) if len(encoded) else None
    except cv2.error as error:
        raise UserError(f"{path}: over the limit of {MAX_PIXELS:,} pixels ({error.err}). Split it up.") from None
    if image is None:
        raise UserError(f"{path}: not a readable image; it is truncated or of another format. Replace or remove it.")
    return cv2.cvtColor(_to_8_bits(image), cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)


def as_image(source: ImageSource) -> np.ndarray:
    """Read a path, or bring a grey, RGB or RGBA array to the form that files are read in."""
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    image = np.atleast_3d(source)
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or not image.size or image.dtype not in (np.uint8, np.uint16):
        raise UserError(f"An image array must be uint8 or uint16 [height, width, 3], not {image.dtype} {image.shape}.")
    image = _to_8_bits(image[..., :3])
    return np.require(image.repeat(3, axis=2) if image.shape[2] == 1 else image, requirements=["C", "W"])


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """(height, width) as `read_image` would return it, from the header where that is enough."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            # Pillow reports a TIFF's size upright already, and decodes a whole PNG to look for late EXIF data.
            turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            return image.size if turned else (image.height, image.width)
    except (OSError, Image.DecompressionBombError):
        height, width = read_image(path).shape[:2]
        return height, width


def encode_image(image: np.ndarray, suffix: str = ".jpg") -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    write_bytes(path, encode_image(image, path.suffix))


def _to_8_bits(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    if image.dtype == np.uint16 and np.ptp(image) >= 2**14:  # more than any sensor's 14 bits, so the range is meant
        return (image / np.float32(257)).round().astype(np.uint8)
    # Sensors fill a small part of 16 bits. A guess at their depth would make the brightness jump between like images.
    values = image.astype(np.float32)
    finite = np.isfinite(values)
    values -= values.min(where=finite, initial=np.inf) if finite.any() else 0
    values *= 255 / (values.max(where=finite, initial=0) or 1)
    return np.nan_to_num(values, copy=False, posinf=255, neginf=0).round().astype(np.uint8)
