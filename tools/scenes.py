"""Generated scenes of shapes among clutter, written as ordinary class folders and COCO files."""

from pathlib import Path

import cv2
import numpy as np

from resight.data.images import write_image
from resight.files import write_json


def _outline(radii: list[float], corners: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.resize(radii, corners)[:, None] * np.stack([np.sin(angles), -np.cos(angles)], 1)


_ARM = np.array([[-0.3, -1], [0.3, -1], [0.3, -0.3]])
OUTLINES = {
    "disc": _outline([1], 32),
    "triangle": _outline([1], 3),
    "square": _outline([1], 4),
    "star": _outline([1, 0.42], 10),
    "cross": np.concatenate([_ARM @ np.linalg.matrix_power([[0, 1], [-1, 0]], turns) for turns in range(4)]),
}
CLASSES = tuple(OUTLINES)
SUBPIXEL_BITS = 4


def draw_scene(
    rng: np.random.Generator, height: int, width: int, count: int, radii: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """An RGB image with up to `count` shapes that barely overlap, their xyxy boxes [n, 4] and their classes."""
    image, boxes, labels = _clutter(rng, height, width), np.zeros((0, 4)), []
    for _ in range(count):
        radius = float(np.exp(rng.uniform(*np.log(radii))))
        centre = rng.uniform(radius, [width - radius, height - radius])
        distances = np.linalg.norm((boxes[:, :2] + boxes[:, 2:]) / 2 - centre, axis=1)
        if (distances > 0.9 * (radius + (boxes[:, 2:] - boxes[:, :2]).max(1) / 2)).all():
            labels.append(int(rng.integers(len(CLASSES))))
            boxes = np.vstack([boxes, _draw_shape(rng, image, labels[-1], centre, radius)])
    return image, boxes, labels


def write_class_folders(folder: Path, per_class: int, rng: np.random.Generator, side: int = 32) -> None:
    for label, name in enumerate(CLASSES):
        for number in range(per_class):
            image = _clutter(rng, 4 * side, 4 * side)
            _draw_shape(rng, image, label, rng.uniform(1.6, 2.4, 2) * side, rng.uniform(0.7, 1.6) * side)
            write_image(folder / name / f"{number}.png", cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA))


def write_coco(
    root: Path,
    split: str,
    images: int,
    rng: np.random.Generator,
    size: tuple[int, int] = (192, 256),
    count: int = 8,
    radii: tuple[float, float] = (20, 44),
) -> None:
    """root/split/*.jpg and root/annotations/instances_split.json."""
    listed, annotations = [], list[dict[str, object]]()
    for number in range(1, images + 1):
        image, boxes, labels = draw_scene(rng, *size, count, radii)
        name = f"{split}_{number}.jpg"
        write_image(root / split / name, image)
        listed.append({"id": number, "file_name": name, "height": size[0], "width": size[1]})
        for (x1, y1, x2, y2), label in zip(boxes.round(2).tolist(), labels, strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": label + 1, **box})
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    content = {"info": {"description": "Generated scenes"}, "images": listed, "annotations": annotations}
    write_json(root / "annotations" / f"instances_{split}.json", content | {"categories": categories})


def _clutter(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Blotches, crossed by strokes and rings in the shapes' own colours."""
    blotches = rng.integers(20, 130, (height // 32 + 2, width // 32 + 2, 3), np.uint8)
    image = cv2.resize(blotches, (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(height * width // 3000):
        start, thickness = rng.integers(0, (width, height)), int(rng.integers(1, 4))
        if rng.random() < 0.7:
            end = start + rng.integers(-50, 50, 2)
            cv2.line(image, start.tolist(), end.tolist(), _colour(rng), thickness, cv2.LINE_AA)
        else:
            cv2.circle(image, start.tolist(), int(rng.integers(6, 24)), _colour(rng), thickness, cv2.LINE_AA)
    return image


def _draw_shape(
    rng: np.random.Generator, image: np.ndarray, label: int, centre: np.ndarray, radius: float
) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = centre + radius * OUTLINES[CLASSES[label]] @ rotation
    # OpenCV puts a pixel's centre at whole coordinates; boxes put its corner there.
    corners = ((points - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)
    cv2.fillPoly(image, [corners], _colour(rng), cv2.LINE_AA, SUBPIXEL_BITS)
    return np.concatenate([points.min(0), points.max(0)]).clip(0, np.tile(image.shape[1::-1], 2))


def _colour(rng: np.random.Generator) -> list[int]:
    return rng.permutation([rng.integers(200, 256), rng.integers(110, 256), rng.integers(40, 200)]).tolist()
