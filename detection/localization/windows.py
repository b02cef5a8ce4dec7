"""Crops, whole images and regions are all windows: xyxy boxes of an image, warped to the size that a network takes."""

import cv2
import numpy as np

OUTSIDE = (124, 116, 104)
"""The colour beyond an image's edge: ImageNet's mean."""
CENTRAL_SHARE = 0.875
MARGIN = 0.15
"""Of a region's width and height, shown on each side of it."""
MAX_ASPECT = 3


def warp(image: np.ndarray, window: np.ndarray, width: int, height: int) -> np.ndarray:
    """uint8 [height, width, 3]. A window whose x1 is beyond its x2 mirrors the image."""
    step = (window[2:] - window[:2]) / (width, height)
    to_source = np.column_stack([np.diag(step), window[:2] + step / 2 - 0.5])  # OpenCV counts pixel centres
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_source, (width, height), flags=flags, borderValue=OUTSIDE)


def into(boxes: np.ndarray, window: np.ndarray, side: int) -> np.ndarray:
    """Boxes [n, 4] in the pixels of the window's warped square."""
    corners = (boxes.reshape(-1, 2, 2) - window[:2]) * side / (window[2:] - window[:2])
    return np.sort(corners, axis=1).reshape(-1, 4).astype(np.float32)


def around(regions: np.ndarray) -> np.ndarray:
    """The windows [..., 4] that show regions [..., 4] with their margin."""
    margin = MARGIN * (regions[..., 2:] - regions[..., :2])
    return regions + np.concatenate([-margin, margin], -1)


def view(image: np.ndarray, side: int, whole: bool) -> tuple[np.ndarray, tuple[int, int]]:
    """A window for testing, with its width and height: the central square, or the whole image at this short side."""
    size = np.array(image.shape[1::-1], float)
    if not whole:
        half = CENTRAL_SHARE * size.min() / 2
        return np.concatenate([size / 2 - half, size / 2 + half]), (side, side)
    # Multiples of 32 need no padding, and let images of about one shape share a batch.
    width, height = (32 * np.round(side * np.minimum(size / size.min(), MAX_ASPECT) / 32)).astype(int).tolist()
    return np.concatenate([[0, 0], size]), (width, height)
