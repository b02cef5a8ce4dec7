import albumentations as A
import numpy as np
import pytest
import torch
import yaml
from resight_tools.scenes import write_class_folders

import classification
import detection
from classification.data import DataSet
from classification.inference.views import Framing
from classification.training.loading import Loader
from detection.config import AugmentationOptions, OutputOptions
from detection.training.augmentation import Augmenter
from resight.checkpoints.weights import read_weights
from resight.errors import UserError
from resight.options.training import TransformOptions
from resight.recipes import from_recipe
from resight.training.transforms import UserTransform, with_transform


class Speckle(A.ImageOnlyTransform):
    """Careless, as users' steps are: it works in place, and draws from the global generator."""

    def apply(self, image, **_):
        image[np.random.rand(*image.shape[:2]) < 0.2] = 0
        return image


def steps(**options):
    choice = A.OneOf([A.GaussNoise(p=1), A.MotionBlur(blur_limit=(3, 5), p=1)], p=0.7)
    return A.Compose([A.Rotate(limit=20, p=1), choice], **options)


def prepared(transform):
    return UserTransform(with_transform(TransformOptions(), transform).transform, transform)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    write_class_folders(folder := tmp_path_factory.mktemp("shapes"), 5, np.random.default_rng(0))
    return folder


def test_an_object_a_recipe_and_a_saved_pipeline_give_the_same_images(tmp_path, make_image):
    A.save(steps(bbox_params=A.BboxParams("coco", ["labels"])), tmp_path / "saved.yaml", "yaml")
    short = "[{Rotate: {limit: 20, p: 1}}, {OneOf: {p: 0.7, transforms: [{GaussNoise: {p: 1}}, {MotionBlur: %s}]}}]"
    made = [prepared(steps())]
    for value in (
        yaml.safe_load(short % "{blur_limit: [3, 5], p: 1}"),
        yaml.safe_load((tmp_path / "saved.yaml").read_text()),
    ):
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"transform": value, "data": "a", "out": "b"}))
        made.append(UserTransform(from_recipe(detection.TrainConfig, tmp_path / "recipe.yaml").transform))
    for seed in range(6):
        first, *others = (it(np.random.default_rng(seed), make_image())["image"] for it in made)
        assert not np.array_equal(first, make_image()) and all(np.array_equal(first, it) for it in others)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (["Lambda"], "Lambda is no step"),
        ([{"load": {"filepath_or_buffer": "a.yaml"}}], "load is no step"),
        ({"__class_fullname__": "collections.Counter"}, "collections.Counter is no step"),
        ([{"Rotate": {"limt": 3}}], "Rotate takes no 'limt'"),
        ([{"Rotate": {"p": 3}}], "Rotate: .*less than or equal to 1"),
        ([{"Rotate": {}, "Blur": {}}], "expected a list of steps"),
        ([{"OneOf": ["Normalize"]}], "Leave out Normalize"),
        ([{"RandomCrop": {"height": 500, "width": 500}}], "fails on an image of 128×96"),
        (["FromFloat"], "gives float"),
    ],
)
def test_a_bad_recipe_is_refused_by_its_step(make_image, value, message):
    with pytest.raises(UserError, match=message):
        UserTransform(TransformOptions(transform=value).transform)(np.random.default_rng(0), make_image())


@pytest.mark.parametrize("own", [[], [Speckle(p=1e-9)]])
def test_boxes_follow_their_objects_whatever_convention_the_transform_names(own):
    image, boxes = np.zeros((100, 160, 3), np.uint8), np.array([[4, 10, 30, 40], [120, 50, 156, 90]], np.float32)
    image[10:40, 4:30, 0] = image[50:90, 120:156, 1] = 255
    moves = [A.RandomCrop(100, 100), A.RandomRotate90(p=1), *own]
    transform = A.Compose(moves, A.BboxParams("yolo", ["labels"], min_visibility=0.9))
    augment, seen = Augmenter(with_transform(AugmentationOptions(), transform), OutputOptions(size=200), transform), []
    for seed in range(60):
        made = augment(image, boxes, 1, np.random.default_rng(seed))
        for box, row in zip(made.boxes, made.kept, strict=True):
            ys, xs = np.nonzero(made.image[..., row] > 127)
            np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1)
            assert len(xs) >= 0.88 * 4 * np.prod(boxes[row, 2:] - boxes[row, :2])
            seen.append(row)
    assert set(seen) == {0, 1}


@pytest.mark.parametrize("transform", [steps(seed=1), A.Compose([Speckle(p=1)])])
def test_draws_follow_the_image_and_the_epoch_and_not_the_worker(shapes, transform):
    config = with_transform(classification.TrainConfig(data=shapes, out="unused", crop="shift"), transform)
    first, second = (Loader(DataSet(shapes).read("all"), config, Framing(32, 1), 0, transform) for _ in range(2))
    images = [first(epoch, np.array([3])).inputs[0] for epoch in range(3)]
    assert torch.equal(second(2, np.array([3])).inputs[0], images[2])
    assert not torch.equal(images[0], images[1]) and not torch.equal(images[1], images[2])


@pytest.mark.parametrize(("task", "has_code"), [(detection, False), (classification, False), (classification, True)])
def test_a_run_keeps_its_transform_and_resumes_exactly(task, has_code, scenes, shapes, tiny_options, tmp_path):
    options = tiny_options | {"data": scenes} if task is detection else {"data": shapes, "backbone": "resnet8"}
    transform = A.Compose([steps(), *[Speckle()] * has_code])

    def train(name, resume=False, **arguments):
        config = task.TrainConfig(out=tmp_path / name, steps=4, batch_size=2, resume=resume, **options)
        task.train(config, **arguments)
        return torch.cat([it.flatten() for it in read_weights(tmp_path / name).tensors.values()])

    whole = train("whole", transform=transform)
    assert not torch.equal(whole, train("plain"))
    train("cut", transform=transform, callbacks=[lambda event: event.step == 2 and event.stop()])
    with pytest.raises(UserError, match="the run was started with --transform"):
        train("cut", resume=True, transform=A.Compose([A.Blur()]))
    if has_code:
        with pytest.raises(UserError, match="only its Python object can stand for Speckle"):
            train("cut", resume=True)
    assert torch.equal(whole, train("cut", resume=True, transform=transform if has_code else None))
