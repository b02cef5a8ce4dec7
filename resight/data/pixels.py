"""Bringing pixels of any depth, grey or with alpha, to RGB uint8 [height, width, 3]."""

import cv2
import numpy as np

SENSOR_RANGE = 2**14  # a 16-bit image that spans more than any sensor's 14 bits means its whole range
MAX_DEFECTS = 0.02  # the share of pixels that may be dead or hot
LIGHT = 224  # what is lighter than this on average would not show on white


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Of [height, width] or [height, width, C] pixels: grey, grey with alpha, RGB or RGBA."""
    pixels = np.atleast_3d(pixels)
    has_alpha = pixels.shape[2] in (2, 4)
    image = _to_8_bits(pixels[..., :-1] if has_alpha else pixels)
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.shape[2] == 1 else image
    return np.require(_flattened(image, pixels[..., -1]) if has_alpha else image, requirements=["C", "W"])


def _flattened(image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """On white, as viewers show it, or on black if it is white itself."""
    if alpha.min() == alpha.max():  # it outlines nothing, even where a writer left it at 0
        return image
    opacity = alpha.astype(np.float32) / np.float32(255 if alpha.dtype == np.uint8 else alpha.max())
    lightness = np.average(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), weights=opacity)
    background = 0 if lightness > LIGHT else 255
    return (background + (image - np.float32(background)) * opacity[..., None]).round().astype(np.uint8)


def _to_8_bits(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    values = image.astype(np.float32)
    low, high = _range(values)
    if image.dtype.kind == "u" and image.itemsize == 2 and high - low >= SENSOR_RANGE:
        low, high = 0, 2**16 - 1
    # Sensors fill a small part of 16 bits. A guess at their depth would make the brightness jump between like images.
    values -= low
    values *= 255 / ((high - low) or 1)
    return np.fmin(np.fmax(values, 0, out=values), 255, out=values).round().astype(np.uint8)  # NaN becomes 0


def _range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and highest value, but for missing ones and for lone pixels that lie far from all the others."""
    if not (finite := np.isfinite(values)).all():
        values = np.where(finite, values, values[finite].min() if finite.any() else np.float32(0))
    smooth = cv2.medianBlur(values, 3)
    low, high, extremes = float(smooth.min()), float(smooth.max()), (float(values.min()), float(values.max()))
    floor, ceiling = 2 * low - high, 2 * high - low
    if low == high or (floor <= extremes[0] and extremes[1] <= ceiling):
        return extremes
    sound = values[(floor <= values) & (values <= ceiling)]
    return (float(sound.min()), float(sound.max())) if sound.size >= (1 - MAX_DEFECTS) * values.size else extremes
