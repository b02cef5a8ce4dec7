import cv2
import numpy as np
import pytest
import torch

from detection.config import DetectorOptions
from detection.inference.selection import Found
from detection.inference.tiling import detect_tiled, tile_windows


def find_blobs(tiles):
    """A perfect detector of what each tile shows."""
    found = []
    for tile in tiles:
        x, y, width, height, _ = torch.from_numpy(cv2.connectedComponentsWithStats(tile[..., 0].copy())[2][1:]).T
        boxes = torch.stack([x, y, x + width, y + height], 1).float()
        found.append(Found(boxes, torch.rand(len(boxes)), torch.zeros(len(boxes), dtype=torch.long)))
    return found


@pytest.mark.parametrize("height, width", [(50, 60), (100, 100), (101, 999), (300, 400)])
def test_tiles_cover_the_image(height, width):
    covered = np.zeros((height, width), bool)
    for x1, y1, x2, y2 in tile_windows(height, width, 100, 0.2):
        assert (x2 - x1, y2 - y1) == (min(width, 100), min(height, 100))
        covered[y1:y2, x1:x2] = True
    assert covered.all()


@pytest.mark.parametrize("side", [12, 35, 130])
@pytest.mark.parametrize("seed", range(3))
def test_each_object_is_found_once_and_whole(side, seed):
    rng, image, boxes = np.random.default_rng(seed), np.zeros((450, 600, 3), np.uint8), []
    for top in range(0, 450 - side - 15, side + 17):
        for left in range(0, 600 - side - 15, side + 17):
            x, y = left + int(rng.integers(15)), top + int(rng.integers(15))
            image[y : y + side, x : x + side] = 255
            boxes.append([x, y, x + side, y + side])
    found = detect_tiled(find_blobs, image, DetectorOptions(size=100, tile=100, max_detections=999))
    assert sorted(found.boxes.tolist()) == sorted(boxes)


def test_refined_detections_of_all_tiles_are_merged_with_the_refinements_nms():
    """Two tiles see one spot, with boxes whose IoU of 0.43 lies between --refine-nms and --nms."""
    boxes = torch.tensor([[[70.0, 40, 90, 60]], [[10, 48, 30, 68]]])

    def kept(**options):
        found = [Found(box, torch.tensor([0.9]), torch.tensor([0])) for box in boxes]
        options = DetectorOptions(tile=100, size=100, **options)
        return len(detect_tiled(lambda _: found, np.zeros((100, 160, 3), np.uint8), options).scores)

    assert (kept(), kept(refine=True)) == (2, 1)
