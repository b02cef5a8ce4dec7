"""Whether a split's objects may be mirrored in training."""

from collections import Counter

import numpy as np

from detection.data.annotations import Annotations
from resight.data import mirroring
from resight.data.images import read_image
from resight.options import Options
from resight.runtime.threads import attempt

MIN_SIDE = 6  # pixels: a smaller box shows no shape
PER_IMAGE = 4  # of one class


def with_mirroring[Config: Options](config: Config, training: Annotations) -> Config:
    return config if config.given("mirror") else config.changed(mirror=may_mirror(training))


def may_mirror(split: Annotations) -> bool:
    chosen = _sample(split)

    def pictures_in(index: int) -> list[np.ndarray]:
        boxes, size = split.boxes[chosen[index]], split.sizes[index]
        sides = boxes[:, 2:] - boxes[:, :2]
        image = read_image(split.files[index], size.min() * mirroring.SIDE / sides.max(1).min())
        scale, margins = image.shape[0] / size[0], mirroring.MARGIN * sides
        starts = np.floor((boxes[:, :2] - margins) * scale).clip(0, np.subtract(image.shape[1::-1], 1))
        corners = np.hstack([starts, np.ceil((boxes[:, 2:] + margins) * scale)]).astype(int)
        return [mirroring.picture(image[top:bottom, left:right]) for left, top, right, bottom in corners.tolist()]

    found, _ = attempt(pictures_in, split.files.__getitem__, list(chosen))
    labels = [label for index in found for label in split.labels[chosen[index]].tolist()]
    return mirroring.may_mirror([picture for own in found.values() for picture in own], labels, split.classes)


def _sample(split: Annotations) -> dict[int, list[int]]:
    """Rows of `boxes` by image: each class's quota, from few images."""
    usable = np.flatnonzero(~split.ignored & ((split.boxes[:, 2:] - split.boxes[:, :2]).min(1) >= MIN_SIDE))
    images, labels = split.box_images[usable], split.labels[usable]
    wanted = mirroring.quotas(np.bincount(labels)).tolist()
    order = np.argsort(np.random.default_rng(0).permutation(len(split))[images], kind="stable")
    chosen, taken = dict[int, list[int]](), Counter[tuple[int, int]]()
    for row, image, label in np.stack([usable, images, labels], 1)[order].tolist():
        if wanted[label] and taken[image, label] < PER_IMAGE:
            chosen.setdefault(image, []).append(row)
            wanted[label] -= 1
            taken[image, label] += 1
    return chosen
