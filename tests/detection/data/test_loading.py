from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from detection.config import TrainConfig
from detection.data import read_split
from detection.data.images import check_sizes
from detection.model.structures import IGNORED
from detection.training.augmentation import Augmenter
from detection.training.loading import Loader
from resight.errors import UserError

CROPS = [{}, {"tile": 64}, {"crop_size": 64}, {"crop_size": 160}]


def config(**options):
    options = TrainConfig(data="unused", out="unused", **{"size": 96} | options)
    return Augmenter(options, options)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 110), st.integers(0, 70), st.integers(8, 40), st.sampled_from(CROPS), st.integers(0, 99))
def test_boxes_follow_their_pixels(left, top, side, cropping, seed):
    image, box = np.zeros((80, 120, 3), np.uint8), np.array([[left, top, min(left + side, 120), min(top + side, 80)]])
    image[top : top + side, left : left + side] = 255
    augment, rng = config(**cropping, upend=True, scale_jitter=(0.5, 1.5)), np.random.default_rng(seed)
    image, boxes, rows, _ = augment(image, box.astype(np.float32), augment.draw_zoom(rng), rng)
    ys, xs = np.nonzero(image[..., 0] > 127)
    assert not cropping or image.shape[:2] == (cropping.get("crop_size", 96),) * 2
    if len(xs):
        assert rows.tolist() == [0] and rows.dtype == np.int64
        np.testing.assert_allclose(boxes[0], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1)
    else:
        assert not len(boxes) or (boxes[0, 2:] - boxes[0, :2]).min() < 1.5


def test_draws_repeat_for_one_epoch_and_vary_independently_otherwise(scenes):
    split, indices = read_split(scenes, "train"), np.array([3])
    first, second = Loader(split, config(upend=True)), Loader(split, config(upend=True))
    images = [first(epoch, indices).inputs[0][0] for epoch in range(30)]
    assert all(torch.equal(second(epoch, indices).inputs[0][0], images[epoch]) for epoch in (7, 2))
    assert len({image.numpy().tobytes() for image in images}) == 4


def test_crowds_and_mostly_cut_objects_are_ignored(scenes):
    split = read_split(scenes, "train")
    crowded = Loader(replace(split, crowd=np.ones_like(split.crowd)), config())
    assert set(crowded(0, np.array([0])).inputs[1].labels.flatten().tolist()) == {IGNORED}
    assert {IGNORED, 1} <= set(Loader(split, config(tile=40))(0, np.arange(40)).inputs[1].labels.flatten().tolist())


def test_a_turned_image_is_refused_up_front_and_replaced_later(scenes):
    split = read_split(scenes, "val")
    split.sizes[2] = split.sizes[2, ::-1]
    with pytest.raises(UserError, match=r"val_3.jpg: is 128×96, but was annotated as 96×128; its EXIF"):
        check_sizes(split)
    batch = Loader(split, config())(0, np.array([2]))
    assert len(batch.inputs[0]) == 1 and batch.problems[0].file.endswith("val_3.jpg")


def test_boxes_stay_on_their_objects_in_images_that_are_kept_reduced(scenes):
    split, box = read_split(scenes, "val"), np.float32([[40, 24, 88, 56]])
    load = Loader(
        replace(split, boxes=np.repeat(box, len(split.boxes), 0)), config(size=48, crop_size=64, mirror=False)
    )
    [image], targets = load(0, np.array([0])).inputs
    [(height, width)] = {kept.shape[:2] for kept in load.decoded.values()}
    assert (height, width) == (48, 64)
    np.testing.assert_allclose(targets.boxes[0, 0, 2:] - targets.boxes[0, 0, :2], [24, 16], rtol=0.12)
    assert image.shape == (64, 64, 3)


def test_an_epoch_of_crops_has_every_image_and_favours_rare_classes(scenes):
    split = read_split(scenes, "train")
    labels = np.zeros_like(split.labels)
    labels[split.starts[5]] = 1
    repeats = np.bincount(Loader(replace(split, labels=labels), config(crop_size=64)).samples, minlength=len(split))
    assert repeats.min() >= 1 and repeats[5] > 3 * np.median(repeats) and 2.5 < repeats.mean() < 3.5
