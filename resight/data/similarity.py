"""Finding images that look alike, from their thumbnails. N is the number of images."""

import cv2
import numpy as np

SIDE = 16
LIGHTING = 2.0  # the blur, in thumbnail pixels, that is taken away as lighting
NOISE = 0.08  # a difference from the background that is smaller than this share of an image's contrast is none
IMAGES_FOR_BACKGROUND = 500
BLOCK = 2048  # images that are all compared with each other
SEARCHES = 6
NEIGHBOURS = 8


def thumbnail(image: np.ndarray) -> np.ndarray:
    """uint8 [SIDE, SIDE, 3]."""
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def looks(thumbnails: np.ndarray) -> np.ndarray:
    """[N, D] unit vectors, whose products say how alike two images are in what sets them apart from the rest.

    What most images share is taken away: under a fixed camera, only the objects count.
    """
    vectors = np.empty((len(thumbnails), thumbnails[0].size + 1), np.float32)
    details = vectors[:, :-1]
    for row, pixels in zip(details, thumbnails, strict=True):
        values = pixels.astype(np.float32)
        row[:] = (values - cv2.GaussianBlur(values, (0, 0), LIGHTING)).ravel()
    details /= _lengths(details).clip(min=1)
    details -= np.median(details[:: len(details) // IMAGES_FOR_BACKGROUND + 1], axis=0)
    vectors[:, -1] = NOISE
    vectors /= _lengths(vectors)
    return vectors


def alike(vectors: np.ndarray, least: float) -> np.ndarray:
    """[L, 2] each image with its closest few of those whose likeness to it is at least `least`, most alike first."""
    pairs, likeness = [np.zeros((0, 2), int)], [np.zeros(0, np.float32)]
    rng = np.random.default_rng(0)
    for _ in range(SEARCHES if len(vectors) > BLOCK else 1):
        for block in _blocks(vectors, rng):
            products = (members := vectors[block]) @ members.T
            np.fill_diagonal(products, -1)
            rows = np.arange(len(block))
            for _ in range(NEIGHBOURS):
                closest = products[rows].argmax(1)
                near = products[rows, closest] >= least
                rows, closest = rows[near], closest[near]
                pairs.append(block[np.stack([rows, closest], 1)])
                likeness.append(products[rows, closest])
                products[rows, closest] = -1
    unique, firsts = np.unique(np.sort(np.concatenate(pairs)), axis=0, return_index=True)
    return unique[np.argsort(-np.concatenate(likeness)[firsts], kind="stable")]


def _blocks(vectors: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The leaves of a random projection tree, in which images that are alike seldom part."""
    depth = ((len(vectors) - 1) // BLOCK).bit_length()
    blocks = [np.arange(len(vectors))]
    for places in rng.standard_normal((depth, vectors.shape[1]), np.float32) @ vectors.T:
        blocks = [half for block in blocks for half in np.array_split(block[places[block].argsort(kind="stable")], 2)]
    return blocks


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nd,nd->n", vectors, vectors))[:, None]
