"""From an image file's bytes to upright RGB pixels.

Pillow reads the header, and so decides the rotation. The header also decides who decodes: see `_suits_opencv`.
"""

import io
import math
import re
import struct
import warnings
from functools import cache
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from resight.data.pixels import to_rgb
from resight.errors import UserError

MAX_PIXELS = 2**30  # OpenCV's limit, which it checks in the header
# Not all of Pillow's: EPS would run a program.
FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF"
HEIC = re.compile(rb".{4}ftyp(he[iv]|m[is]f1)", re.DOTALL)  # AVIF may have the last two brands, beside its own
JPEGS = "JPEG", "MPO"
BARE_JPEG = re.compile(rb"\xff\xd8\xff\xe0\x00\x10JFIF.{10}\xff\xdb", re.DOTALL)  # no metadata before its tables
PLAIN_MODES = "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B"
DAMAGE = OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error  # what Pillow's plug-ins raise
UNREADABLE = "not a readable image; it is truncated, damaged or of another format. Replace or remove it."
REDUCTIONS = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}
MIRRORED, TURNED = (2, 4, 5, 7), (5, 6, 7, 8)  # EXIF orientations
ROTATIONS = {3: cv2.ROTATE_180, 4: cv2.ROTATE_180, 6: cv2.ROTATE_90_CLOCKWISE, 7: cv2.ROTATE_90_CLOCKWISE}
ROTATIONS |= dict.fromkeys((5, 8), cv2.ROTATE_90_COUNTERCLOCKWISE)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit


def decode(content: bytes, short_side: float = math.inf) -> np.ndarray:
    """A JPEG is decoded at a half, quarter or eighth of its size where that leaves `short_side`."""
    if short_side == math.inf and BARE_JPEG.match(content):  # reading its header would cost a small one 20% more
        return _by_opencv(content, cv2.IMREAD_COLOR_RGB)
    file = io.BytesIO(content)
    try:
        if content.startswith(tuple(TiffImagePlugin.PREFIXES)) and _has_more_pages(file):
            raise UserError("a TIFF of several pages, of which only one could be used. Save each as its own file.")
        header = _open(file)
        if header is None:  # float colour, or more pixels than Pillow allows
            return _by_opencv(content, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
        if not _suits_opencv(header):
            return from_pillow(header)
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        if header.format in JPEGS:
            flags |= next((flag for factor, flag in REDUCTIONS.items() if factor * short_side <= min(header.size)), 0)
        pixels = _by_opencv(content, cv2.IMREAD_UNCHANGED if header.mode == "RGBA" else flags)
        return _upright(pixels, _orientation(header, file))
    except UserError:
        raise
    except DAMAGE:
        raise UserError(UNREADABLE) from None


def from_pillow(image: Image.Image) -> np.ndarray:
    try:
        image.load()
    except DAMAGE:
        raise UserError(UNREADABLE) from None
    orientation = _stated_orientation(image)
    if image.mode not in PLAIN_MODES or ("transparency" in image.info and image.mode in ("L", "RGB")):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return _upright(to_rgb(np.asarray(image)), orientation)


def upright_size(file: IO[bytes]) -> tuple[int, int] | None:
    """(height, width), if the header tells."""
    try:
        if (header := _open(file)) is None:
            return None
        return header.size if _orientation(header, file) in TURNED else (header.height, header.width)
    except DAMAGE:
        return None


def is_turned(path: str) -> bool:
    """Whether an image's metadata says to turn or mirror it."""
    try:
        with Path(path).open("rb") as file:
            header = _open(file)
            return header is not None and (_orientation(header, file) != 1 or _stated_orientation(header) != 1)
    except DAMAGE:
        return False


def _open(file: IO[bytes]) -> Image.Image | None:
    file.seek(0)
    start = file.read(64)
    try:
        return Image.open(file, formats=heic_formats() if HEIC.match(start) and b"avi" not in start else FORMATS)
    except (Image.UnidentifiedImageError, Image.DecompressionBombError):
        return None


@cache
def heic_formats() -> tuple[str, ...]:
    try:
        import pillow_heif
    except ImportError:
        raise UserError("HEIC needs a decoder, which is not installed: pip install pillow-heif.") from None
    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _suits_opencv(header: Image.Image) -> bool:
    """OpenCV is faster on JPEG and PNG, and keeps 16-bit colour, of which Pillow keeps the upper 8 bits."""
    if header.mode not in ("L", "RGB", "RGBA") or "transparency" in header.info:
        return False
    if isinstance(header, TiffImagePlugin.TiffImageFile):
        return max(header.tag_v2.get(ExifTags.Base.BitsPerSample, [8])) > 8
    return header.format in (*JPEGS, "PNG", "PPM", "JPEG2000")


def _by_opencv(content: bytes, flags: int) -> np.ndarray:
    # Decoding from bytes rejects a truncated file, which cv2.imread would fill with grey.
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content else None
    except cv2.error as error:
        raise UserError(f"over the limit of {MAX_PIXELS:,} pixels ({error.err}). Split it up.") from None
    if pixels is None:
        raise UserError(UNREADABLE)
    if pixels.ndim == 3 and (flags == cv2.IMREAD_UNCHANGED or not flags & cv2.IMREAD_COLOR_RGB):
        pixels = pixels.take([2, 1, 0, 3][: pixels.shape[2]], axis=2)  # from BGR or BGRA
    return pixels if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) else to_rgb(pixels)


def _orientation(header: Image.Image, file: IO[bytes]) -> int:
    """Of an image that is not decoded yet."""
    if header.format == "TIFF":  # both libraries turn it themselves
        return 1
    if header.format == "PNG":  # its metadata may follow the pixels, where Pillow finds them only by decoding
        file.seek(max(0, file.seek(0, io.SEEK_END) - 2**16))
        if b"eXIf" in (tail := file.read()) or b"tiff:Orientation" in tail:
            header.load()
    return _stated_orientation(header)


def _stated_orientation(image: Image.Image) -> int:
    """In EXIF, or else in XMP. Pillow presents AVIF's own rotation as EXIF."""
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)  # a PNG's own method would decode it
    except DAMAGE:  # viewers show such an image as it is stored
        return 1


def _upright(image: np.ndarray, orientation: int) -> np.ndarray:
    image = cv2.flip(image, 1) if orientation in MIRRORED else image
    return cv2.rotate(image, ROTATIONS[orientation]) if orientation in ROTATIONS else image


def _has_more_pages(file: IO[bytes]) -> bool:
    """Previews, masks and the levels of a pyramid are not pages."""
    start = file.read(16)
    page, areas = TiffImagePlugin.ImageFileDirectory_v2(start if start[2] == 43 else start[:8]), dict[int, int]()
    while (offset := page.next) and offset not in areas:
        file.seek(offset)
        page.load(file)
        width, height = page.get(ExifTags.Base.ImageWidth, 0), page.get(ExifTags.Base.ImageLength, 0)
        areas[offset] = 0 if page.get(ExifTags.Base.NewSubfileType, 0) & 0b101 else width * height
    first, *others = [*areas.values(), 0]
    return any(area > first / 3 for area in others)
