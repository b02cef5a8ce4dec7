"""Grouping images that must not be on both sides of a split: augmented copies, video frames and near-duplicates."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from resight.data.similarity import alike, looks

ALIKE = 0.85
ALIKE_IN_SEQUENCE = 0.5  # for images that are also numbered one after the other
MAX_SHARE = 0.4  # of a stratum, for a group that can be held out
MIN_CHOICE = 0.25  # the share of a stratum that must be in such groups, or the larger ones are cut
PIECE_SHARE, MAX_PIECE = 0.2, 1000

AUGMENTED = re.compile(r"(_(jpe?g|png|bmp|tiff?|webp|heic))*\.rf\.[\w.]+$")  # Roboflow's NAME_jpg.rf.HASH
VIDEO = re.compile(r"(?<![a-z])(frames?|frm|vid(eo)?s?|clip|seq(uence)?|mp4|mov|avi|mkv|webm)(?![a-z])")
NUMBERED = re.compile(r"(.*?)(\d{0,18})(\D*)", re.DOTALL)


def stem_of(file: str) -> str:
    return os.path.basename(file).rsplit(".", 1)[0].casefold()  # noqa: PTH119


def source_of(file: str) -> str:
    """The stem of the photograph that the file was made from."""
    return AUGMENTED.sub("", stem_of(file))


def folder_of(file: str) -> str:
    return os.path.dirname(file)  # noqa: PTH120


def place_in_sequence(file: str) -> tuple[tuple[str, str, str], int]:
    """(the folder and the name around its last number, that number), which sorts frame_9 before frame_10."""
    before, number, after = NUMBERED.fullmatch(source_of(file)).groups()  # type: ignore[union-attr]
    return (folder_of(file), before, after), int(number or -1)


def group(files: Sequence[str], thumbnails: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """[N] for each of the images, which are sorted by `place_in_sequence`, the index of its group's first.

    Where a stratum is nearly all one group, such as one long video, that is cut: between scenes, or else into runs.
    """
    vectors, places = looks(thumbnails), list(map(place_in_sequence, files))
    steps = np.array([index for index, (a, b) in enumerate(pairwise(places)) if a[0] == b[0]], int)
    is_smooth = np.einsum("nd,nd->n", vectors[:-1], vectors[1:])[steps] >= ALIKE_IN_SEQUENCE
    is_filmed = np.array([is_video(*places[index][0]) for index in steps.tolist()], bool)
    neighbours = np.stack([steps, steps + 1], 1)
    by_look = np.concatenate([neighbours[is_smooth], alike(vectors, ALIKE)])
    links = np.concatenate([by_look, neighbours[is_filmed]])

    copies = _augmented_copies(files, strata)
    groups = _joined(copies, links)
    if (cut := _too_large(groups, strata)).any():
        scenes = _joined(copies, by_look)
        start = np.where(cut, np.where(_too_large(scenes, strata), copies, scenes), groups)
        groups = _joined(
            start, links[cut[links].all(1)], np.minimum(PIECE_SHARE * np.bincount(strata), MAX_PIECE)[strata]
        )
    return groups


def is_video(folder: str, before: str, after: str) -> bool:
    return bool(VIDEO.search(f"{os.path.basename(folder).casefold()}/{before}/{after}"))  # noqa: PTH119


def _augmented_copies(files: Sequence[str], strata: np.ndarray) -> np.ndarray:
    sources = list(zip(map(source_of, files), strata.tolist(), strict=True))
    augmented = {source for source, file in zip(sources, files, strict=True) if source[0] != stem_of(file)}
    firsts: dict[tuple[str, int], int] = {}
    return np.array([firsts.setdefault(it, index) if it in augmented else index for index, it in enumerate(sources)])


def _joined(groups: np.ndarray, links: np.ndarray, limits: np.ndarray | None = None) -> np.ndarray:
    """Union-find over [L, 2] links, in their order. No group grows past the limit of either linked image."""
    parents, sizes = groups.tolist(), np.bincount(groups, minlength=len(groups)).tolist()
    room = [len(groups)] * len(links) if limits is None else limits[links].min(1).tolist()

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for pair, limit in zip(links.tolist(), room, strict=True):
        first, second = sorted(map(root, pair))
        if first != second and sizes[first] + sizes[second] <= limit:
            parents[second], sizes[first] = first, sizes[first] + sizes[second]
    return np.array(list(map(root, range(len(groups)))))


def _too_large(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """[N] mask of the groups that leave some stratum too little to choose from."""
    _, cells, counts = np.unique(groups * (strata.max() + 1) + strata, return_inverse=True, return_counts=True)
    totals = np.bincount(strata)
    is_large = counts[cells] > np.maximum(MAX_SHARE * totals, 1)[strata]
    is_crowded = np.bincount(strata, ~is_large) < MIN_CHOICE * totals
    return np.isin(groups, groups[is_large & is_crowded[strata]])
