import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import classification
import detection
from classification.data import DataSet
from classification.data.mirroring import may_mirror
from detection import localization
from detection.data import mirroring, read_split
from resight.data.images import write_image
from resight.errors import UserError
from resight.recipes import saved_options

SIDE = 64
TINY = {"backbone": "resnet8", "weights": "none", "steps": 1, "batch_size": 2, "size": SIDE, "device": "cpu"}


def draw(sign, rng):
    """A sign of any colour, size, tilt and place on a mottled ground, and its box."""
    mask = Image.new("L", (SIDE, SIDE))
    font = ImageFont.load_default(int(rng.integers(22, 40)))
    ImageDraw.Draw(mask).text(rng.integers(22, 42, 2).tolist(), sign, 255, font, "mm", stroke_width=rng.integers(2))
    mask = mask.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR)
    ground = cv2.resize(rng.uniform(70, 180, (4, 4, 3)), (SIDE, SIDE)) + rng.normal(0, 8, (SIDE, SIDE, 3))
    opacity = np.array(mask)[..., None] / 255
    return (ground * (1 - opacity) + rng.choice([0, 255], 3) * opacity).clip(0, 255).astype(np.uint8), mask.getbbox()


def write_signs(root, signs, count=20):
    """As root/boxes and root/classes. The classes' names tell nothing."""
    rng = np.random.default_rng(0)
    for label, sign in enumerate(signs):
        for number in range(count):
            image, (x1, y1, x2, y2) = draw(sign, rng)
            write_image(root / f"classes/c{label}/{number}.png", image)
            write_image(root / f"boxes/{label}-{number}.png", image)
            box = np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / SIDE
            (root / f"boxes/{label}-{number}.txt").write_text(f"{label} {' '.join(map(str, box))}")
    (root / "boxes/classes.txt").write_text("\n".join(f"c{label}" for label in range(len(signs))))
    return root


@pytest.fixture(scope="module")
def arrows(tmp_path_factory):
    return write_signs(tmp_path_factory.mktemp("arrows"), "<>")


@pytest.mark.parametrize(("signs", "pair"), [("AbHkdX4", "'c1' and 'c4'"), ("pq", "'c0' and 'c1'"), ("AEk47LR", None)])
def test_only_classes_that_mirror_each_other_stop_mirroring(tmp_path, caplog, signs, pair):
    write_signs(tmp_path, signs)
    with caplog.at_level("INFO", "resight"):
        assert mirroring.may_mirror(read_split(tmp_path / "boxes", "all")) == (pair is None)
        assert may_mirror(DataSet(tmp_path / "classes").read("all")) == (pair is None)
    assert caplog.text.count(f"the images of {pair} are") == (2 if pair else 0)


@pytest.mark.parametrize("name", ["bccd", "coco_sample", "exports/roboflow_coco"])
def test_ordinary_photographs_are_mirrored(shared_data, name):
    assert mirroring.may_mirror(read_split(shared_data / name, "train"))


@pytest.mark.parametrize(("given", "expected"), [({}, False), ({"mirror": True}, True)])
@pytest.mark.parametrize("task", [detection, localization])
def test_training_takes_the_choice_unless_it_is_given(arrows, tmp_path, task, given, expected):
    own = {"rpn_share": 1, "val_images": 1} if task is localization else {}
    task.train(task.TrainConfig(data=arrows / "boxes", out=tmp_path, **TINY, **own, **given))
    assert saved_options(tmp_path)["mirror"] is expected
    if task is detection and not expected:
        with pytest.raises(UserError, match="trained without mirroring"):
            detection.Detector.load(tmp_path, flip=True)


@pytest.mark.parametrize(("given", "views"), [({}, 5), ({"flip": True}, 10)])
def test_a_classifier_that_was_not_trained_on_mirror_images_is_not_shown_them(arrows, tmp_path, given, views):
    classification.train(classification.TrainConfig(data=arrows / "classes", out=tmp_path, **TINY, **given))
    assert saved_options(tmp_path)["flip"] is bool(given)
    assert (
        len(classification.Classifier.load(tmp_path, crops=10).views(np.zeros((SIDE, SIDE, 3), np.uint8))[0]) == views
    )
