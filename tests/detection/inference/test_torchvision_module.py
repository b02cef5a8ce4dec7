import copy
import io

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from detection import Detector
from detection.config import OutputOptions
from detection.model import Targets
from detection.model.files import save_detector
from resight.errors import UserError

SMALL = {"backbone": "resnet18", "backbone_options": {"width": 0.125}}
NETWORKS = {
    "c4": {"arch": "c4", "context": True, "pool_size": 4},
    "max": {"arch": "c4", "pooling": "max", "pool_size": 4, **SMALL},
    "light": {"arch": "fpn", "light": True, "shared_boxes": True, **SMALL},
    "imported": {"arch": "fpn", "torchvision_geometry": True, "torchvision_v2": True, **SMALL},
}
BOX, ONE = torch.tensor([[10.0, 20, 70, 80]]), torch.tensor([1])
NOTHING = {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.long)}


@pytest.fixture(scope="module")
def load(make_network, tmp_path_factory):
    def load(kind="light", **options):
        path = tmp_path_factory.mktemp("model") / "model.safetensors"
        output = OutputOptions(size=64, max_size=96, candidates=60, proposals=15)
        save_detector(path, make_network(**NETWORKS[kind]), output)
        return Detector.load(path, device="cpu", precision="fp32", **options)

    return load


@pytest.fixture(scope="module")
def model(load):
    return load().to_torchvision()


def as_tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1) / 255


def seeded(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


def assert_finds_the_same(model, detector, images):
    for found, expected in zip(model.eval()(list(map(as_tensor, images))), detector(images), strict=True):
        assert list(found) == ["boxes", "labels", "scores"] and found["labels"].dtype == torch.int64
        assert [model.classes[label - 1] for label in found["labels"]] == expected.labels != []
        np.testing.assert_allclose(found["boxes"], expected.boxes, atol=1e-3)
        np.testing.assert_allclose(found["scores"], expected.scores, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options"), [("c4", {"refine": True}), ("max", {}), ("light", {"tile": 80}), ("imported", {})]
)
def test_it_detects_what_the_detector_does_and_every_weight_learns(load, make_image, kind, options):
    detector, images = load(kind, **options), [make_image(96, 128), make_image(110, 90, seed=1)]
    model = detector.to_torchvision(regions=8)
    losses = model(list(map(as_tensor, images)), [{"boxes": BOX, "labels": ONE}, NOTHING])
    assert losses.keys() == {"loss_classifier", "loss_box_reg", "loss_objectness", "loss_rpn_box_reg"}
    sum(losses.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    assert_finds_the_same(model, detector, images)


def test_images_and_boxes_are_resized_as_torchvisions_transform_does(model, make_image):
    image, target = as_tensor(make_image(96, 160)), {"boxes": BOX, "labels": ONE}
    batch, (moved,) = GeneralizedRCNNTransform(64, 96, [0] * 3, [1] * 3)([image], [target])
    height, width = batch.image_sizes[0]
    pixels = 255 * batch.tensors[0, :, :height, :width].permute(1, 2, 0)
    expected = seeded(model.network.train(), [pixels], Targets(moved["boxes"][None], ONE[None]))
    losses = seeded(model.train(), [image], [target])
    torch.testing.assert_close(losses["loss_box_reg"], expected["region_box_loss"])
    torch.testing.assert_close(losses["loss_rpn_box_reg"], expected["rpn_box_loss"])


def test_torchvisions_own_tensor_types_and_batches_read_like_plain_ones(model, make_image):
    image = as_tensor(make_image())
    boxes = tv_tensors.BoundingBoxes([[10, 20, 60, 60]], format="XYWH", canvas_size=(96, 128))
    expected = seeded(model.train(), [image], [{"boxes": BOX, "labels": ONE}])
    for images in (tv_tensors.Image(image),), image[None]:
        target = {"boxes": boxes, "labels": ONE, "image_id": 7, "iscrowd": torch.tensor([0])}
        torch.testing.assert_close(seeded(model, images, (target,)), expected)


@pytest.mark.parametrize("target", [NOTHING, {"boxes": BOX, "labels": ONE, "iscrowd": ONE}])
def test_a_batch_without_objects_has_no_box_losses(model, make_image, target):
    image = as_tensor(make_image()).requires_grad_()
    losses = model.train()([image], [target])
    assert losses["loss_box_reg"] == losses["loss_rpn_box_reg"] == 0 < losses["loss_classifier"]
    sum(losses.values()).backward()
    assert image.grad.abs().sum() > 0


def test_it_trains_in_a_plain_loop_apart_from_its_detector_and_is_saved_again(load, make_image, tmp_path):
    detector, image = load(), make_image()
    model, before = detector.to_torchvision(), detector(image)
    optimizer, totals = torch.optim.SGD(model.parameters(), 1e-4), []
    for _ in range(5):
        model([as_tensor(image)])  # predicting in between leaves no stale weights, and no other mode
        totals.append(sum(seeded(model, [as_tensor(image)], [{"boxes": BOX, "labels": ONE}]).values()))
        optimizer.zero_grad()
        totals[-1].backward()
        optimizer.step()
    assert totals[-1] < totals[0] and all(module.training for module in model.modules())
    assert np.array_equal(detector(image).scores, before.scores)
    saved = Detector.load(model.save(tmp_path), device="cpu", precision="fp32")
    torch.save(model, pickled := io.BytesIO())
    for twin in model, copy.deepcopy(model), torch.load(io.BytesIO(pickled.getvalue()), weights_only=False):
        assert_finds_the_same(twin, saved, [image])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"boxes": torch.tensor([[10.0, 20, 10, 80]])}, r"targets\[1\] has the box \[10.0, 20.0, 10.0, 80.0\]"),
        ({"boxes": torch.tensor([[0, 0, torch.inf, 9]])}, "finite"),
        ({"boxes": BOX * torch.nan}, "finite"),
        ({"boxes": BOX[0]}, r"Give \[n, 4\]"),
        ({"boxes": BOX.tolist()}, "tensors"),
        ({"labels": torch.tensor([0])}, "label 0"),
        ({"labels": torch.tensor([4])}, "1 to 3"),
    ],
)
def test_bad_targets_are_named(model, target, message):
    with pytest.raises(UserError, match=message):
        model.train()(torch.rand(2, 3, 90, 90), [NOTHING, {"boxes": BOX, "labels": ONE} | target])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.ones(3, 9, 9), "Give a list"),
        ([torch.ones(9, 9, 3)], r"\[3, height, width\]"),
        ([torch.ones(3, 9, 9, dtype=torch.uint8)], "divide bytes"),
        ([torch.full((3, 9, 9), 200.0)], "Give 0 to 1"),
        ([torch.full((3, 9, 9), torch.nan)], "Give 0 to 1"),
    ],
)
def test_bad_images_are_named(model, images, message):
    with pytest.raises(UserError, match=message):
        model.eval()(images)


def test_an_ensemble_is_refused(make_network, tmp_path):
    save_detector(path := tmp_path / "model.safetensors", make_network(**NETWORKS["light"]), OutputOptions())
    with pytest.raises(UserError, match="one model file"):
        Detector.load([path, path]).to_torchvision()
