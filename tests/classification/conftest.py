import cv2
import numpy as np
import pytest

from classification import TrainConfig, train
from classification.data import DataSet
from resight.data.images import encode_image

SHAPES = ("bar", "disc", "ring")


def shape_image(name, rng, side):
    """A shape in a random place and colour on noise: only its form tells the class."""
    image = rng.integers(0, 60, (side, side, 3), np.uint8)
    x, y = rng.integers(side * 3 // 8, side * 5 // 8, 2).tolist()
    colour, radius = rng.integers(140, 256, 3).tolist(), side // 4
    if name == "bar":
        return cv2.line(image, (x - radius, y), (x + radius, y), colour, max(1, side // 16))
    return cv2.circle(image, (x, y), radius, colour, -1 if name == "disc" else max(1, side // 16))


@pytest.fixture(scope="session")
def write_shapes():
    def write(folder, count=5, classes=SHAPES, side=16, suffix=".png", seed=0):
        rng = np.random.default_rng(seed)
        for name in classes:
            (folder / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                path = folder / name / f"{number}{suffix}"
                path.write_bytes(encode_image(shape_image(name, rng, side), suffix))
        return folder

    return write


@pytest.fixture(scope="session")
def shapes(tmp_path_factory, write_shapes):
    root = tmp_path_factory.mktemp("shapes")
    write_shapes(root / "train", 60)
    write_shapes(root / "val", 21, seed=1)
    return root


@pytest.fixture(scope="session")
def quick():
    """Options of a run that takes a moment."""
    return {"backbone": "resnet8", "batch_size": 16, "steps": 2, "device": "cpu", "precision": "fp32"}


@pytest.fixture(scope="session")
def learnt(tmp_path_factory, shapes, quick):
    """The folder and the result of a run that is long enough to learn the shapes."""
    out = tmp_path_factory.mktemp("learnt")
    return out, train(TrainConfig(data=shapes, out=out, **quick | {"steps": 100, "lr": 0.05, "validate_every": 4}))


@pytest.fixture
def read_splits():
    """Every split as it is stored, each with the classes of all."""

    def read(root):
        data = DataSet(root)
        splits = [data.read(name) for name in data.names]
        classes = list(dict.fromkeys(name for split in splits for name in split.classes))
        return {split.name: split.numbered_as(classes, "the data set") for split in splits}

    return read
