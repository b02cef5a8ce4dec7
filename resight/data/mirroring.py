"""Finding classes that are each other's mirror image, which random horizontal flips would make one class.

Shapes: N pictures of objects, C classes.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from resight.errors import log

SIDE, SEARCHED_SIDE = 48, 96
MARGIN = 0.1  # around an object, so that its outline shows
ORIENTATIONS = 6
REACHES = 2, 4, 7  # between paired edges, in pixels of a half-size edge map
MIN_PICTURES, MAX_PICTURES, BUDGET = 12, 120, 800  # for each class, and for all while that leaves each its least
MAX_CLASSES = 200
MIN_EVIDENCE = 3.7  # a t statistic
MAX_DISTANCE = 0.35  # left between two classes once one is mirrored, as a share of that between them as they are


def quotas(counts: np.ndarray) -> np.ndarray:
    """[C] how many pictures to take of classes that have `counts`. Of very many, only the commonest are tried."""
    tried = np.argsort(-counts, kind="stable")[: min(MAX_CLASSES, np.count_nonzero(counts))]
    wanted = np.zeros_like(counts)
    wanted[tried] = np.clip(BUDGET // max(len(tried), 1), MIN_PICTURES, MAX_PICTURES) if len(tried) > 1 else 0
    return wanted


def subject(image: np.ndarray) -> np.ndarray:
    """The part of an image that has its strong edges: the object, if the background is calm, or else nearly all."""
    side = min(SEARCHED_SIDE, *image.shape[:2])
    small = cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)
    strength = np.linalg.norm(np.concatenate(_gradients(small), axis=2), axis=2)
    strong = np.argwhere(strength >= strength.max() / 2)
    low, high = np.percentile(strong, [1, 99], axis=0) + np.array([[0], [1]])
    margin, scale = MARGIN * (high - low), np.divide(image.shape[:2], side)
    (top, left), (bottom, right) = np.floor((low - margin) * scale).clip(0), np.ceil((high + margin) * scale)
    return image[int(top) : int(bottom), int(left) : int(right)]


def picture(image: np.ndarray) -> np.ndarray:
    return cv2.resize(
        image, (SIDE, SIDE), interpolation=cv2.INTER_AREA if min(image.shape[:2]) > SIDE else cv2.INTER_LINEAR
    )


def may_mirror(pictures: Sequence[np.ndarray], labels: Sequence[int], classes: Sequence[str]) -> bool:
    pairs = mirrored_pairs(pictures, labels)
    if pairs:
        named = ", ".join(f"'{classes[first]}' and '{classes[second]}'" for first, second in pairs[:5])
        log.info("Mirroring is off: the images of %s are each other's mirror images.", named)
    return not pairs


def mirrored_pairs(pictures: Sequence[np.ndarray], labels: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs of classes of which each, mirrored, looks like the other and not like itself."""
    classes, places = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        return []
    edges = np.stack(list(map(_edges, pictures)))
    mirrored = edges[:, -np.arange(ORIENTATIONS), :, ::-1]
    found = np.zeros((len(classes),) * 2, bool)
    for describe, sharpness in (_layout, 3), (_arrangement, 1):
        found |= _are_mirrored(describe(edges), describe(mirrored), places, sharpness)
    return [(first, second) for first, second in classes[np.argwhere(np.triu(found))].tolist()]


def _edges(image: np.ndarray) -> np.ndarray:
    """[ORIENTATIONS, SIDE / 2, SIDE / 2] the strength of edges, whatever their colours and whichever side is darker."""
    dx, dy = _gradients(image)
    # The structure tensor, summed over the channels, has twice the edge's angle.
    strength, angle = cv2.cartToPolar((dx * dx - dy * dy) @ np.ones(3, "f"), (2 * dx * dy) @ np.ones(3, "f"))
    apart = np.abs(angle * np.float32(ORIENTATIONS / 2 / np.pi) - np.arange(ORIENTATIONS, dtype="f")[:, None, None])
    edges = np.sqrt(strength) * (1 - np.minimum(apart, ORIENTATIONS - apart)).clip(0)
    return _halved(edges)


def _gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.8)
    return cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)


def _halved(maps: np.ndarray) -> np.ndarray:
    rows = maps[..., ::2, :] + maps[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]


def _layout(edges: np.ndarray) -> np.ndarray:
    """Which edges lie where (HOG), for objects that fill their picture."""
    return np.sqrt(_halved(_halved(edges))).reshape(len(edges), -1)


def _arrangement(edges: np.ndarray) -> np.ndarray:
    """Which edges lie beside which, for objects anywhere in their picture."""
    edges = edges - edges.mean(1, keepdims=True)
    side, products = edges.shape[-1], []
    for reach in REACHES:
        for down, left, right in (0, 0, reach), (reach, 0, 0), (reach, 0, reach), (reach, reach, 0):
            here = edges[..., : side - down, left : side - right].reshape(len(edges), ORIENTATIONS, -1)
            there = edges[..., down:, right : side - left].reshape(len(edges), ORIENTATIONS, -1)
            products.append((here @ there.mT).reshape(len(edges), -1))
    return np.hstack(products)


def _are_mirrored(plain: np.ndarray, mirrored: np.ndarray, labels: np.ndarray, sharpness: int) -> np.ndarray:
    """[C, C] from the [N, D] features of pictures and of their mirror images.

    Likeness is the cosine to the odd power `sharpness`. Above 1, near neighbours count most, so objects may be turned.
    """
    plain, mirrored = _unit(plain), _unit(mirrored)
    centre = (plain + mirrored).mean(0) / 2
    plain, mirrored = _unit(plain - centre), _unit(mirrored - centre)
    direct, crossed = (_likeness(side @ plain.T, sharpness) for side in (plain, mirrored))
    members = np.eye(labels.max() + 1, dtype=np.float32)[labels]  # [N, C]
    counts = members.sum(0)
    to_class, mirrored_to_class = ((side @ members) / (counts - members).clip(1) for side in (direct, crossed))

    def class_means(values: np.ndarray) -> np.ndarray:
        return members.T @ values / counts[:, None]

    # How much more like each class a picture becomes by being mirrored, against the scatter of that in its own class.
    gains = mirrored_to_class - to_class
    mean_gains = class_means(gains)
    errors = np.sqrt(class_means((gains - mean_gains[labels]) ** 2) / (counts[:, None] - 1).clip(1))
    needed = MIN_EVIDENCE * (1 + 3 / counts[:, None])  # few pictures agree by chance more often
    evident = (mean_gains > needed * errors + 1e-4) & (counts[:, None] > 3)
    # Squared distances between classes: the maximum mean discrepancy.
    between = class_means(to_class)
    own = between.diagonal()[:, None] + between.diagonal()
    close = own - 2 * class_means(mirrored_to_class) < MAX_DISTANCE * (own - 2 * between)
    return evident & evident.T & close & ~np.eye(len(counts), dtype=bool)


def _likeness(cosines: np.ndarray, sharpness: int) -> np.ndarray:
    np.fill_diagonal(cosines, 0)
    return cosines * (cosines * cosines) ** (sharpness // 2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
