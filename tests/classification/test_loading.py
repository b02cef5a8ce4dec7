import pickle

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from classification import TrainConfig
from classification.config import AugmentationOptions
from classification.data import DataSet
from classification.inference.views import Framing
from classification.training import augmentation
from classification.training.loading import Loader
from resight.errors import UserError


def augmented(images, seed=0, **options):
    side = images.shape[-1]
    drawn = augmentation.draw(AugmentationOptions(**options), len(images), side, side, np.random.default_rng(seed))
    return augmentation.apply(images.clone(), drawn, torch.full((3, 1, 1), 0.5)), drawn


def loader(root, **options):
    config = TrainConfig(data=root, out=root, size=16, short_sides=(16, 24), pad=2, **options)
    return Loader(DataSet(root).read("all"), config, Framing(16, 1), config.seed)


def test_every_shift_and_mirror_of_the_padded_image_occurs_and_nothing_else():
    image = torch.rand(3, 4, 4)
    crops = [F.pad(image, [1] * 4)[:, y : y + 4, x : x + 4] for y in range(3) for x in range(3)]
    expected = {crop.numpy().tobytes() for crop in crops + [crop.flip(2) for crop in crops]}
    images, _ = augmented(image.expand(300, -1, -1, -1), crop="shift", pad=1)
    assert {crop.numpy().tobytes() for crop in images} == expected
    assert images.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("options", [{"mixup": 1}, {"cutmix": 1}, {"mixup": 1, "cutmix": 1}])
def test_the_labels_share_is_the_pixels_share(options):
    pair, shares = torch.stack([torch.ones(3, 8, 8), torch.zeros(3, 8, 8)]), set()
    for seed in range(10):
        images, drawn = augmented(pair, seed, **options)
        assert images.mean((1, 2, 3)).tolist() == pytest.approx([drawn.kept, 1 - drawn.kept], abs=1e-6)
        shares.add(drawn.kept)
    assert len(shares) > 5


def test_colour_noise_is_one_colour_an_image_mostly_along_grey():
    images, _ = augmented(torch.zeros(4000, 3, 2, 2), colour_noise=0.1)
    assert images.std((2, 3)).max() == 0
    variances, axes = np.linalg.eigh(np.cov(images[:, :, 0, 0].T * 0.5))
    assert np.sqrt(variances) == pytest.approx([0.00045, 0.00188, 0.02175], rel=0.06)
    assert abs(axes[:, -1]) == pytest.approx([3**-0.5] * 3, abs=0.02)


@pytest.mark.parametrize("crop", ["shift", "scale", "area"])
def test_draws_differ_by_image_epoch_and_seed_and_repeat_in_a_worker(tmp_path, write_shapes, crop):
    write_shapes(tmp_path, 1, ["disc"], side=40)
    for number in range(1, 8):
        (tmp_path / f"disc/{number}.png").write_bytes((tmp_path / "disc/0.png").read_bytes())

    def images(load, epoch):
        squares, _, drawn = load(epoch, np.arange(8)).inputs
        return augmentation.apply(squares.permute(0, 3, 1, 2).float(), drawn, torch.ones(1))

    load = loader(tmp_path, crop=crop)
    first = images(load, 0)
    assert first.shape == (8, 3, 16, 16) and len(first.unique(dim=0)) > 4
    assert not torch.equal(first, images(load, 1))
    assert not torch.equal(first, images(loader(tmp_path, crop=crop, seed=1), 0))
    assert torch.equal(first, images(pickle.loads(pickle.dumps(load)), 0))


def test_a_set_too_large_to_hold_gives_the_same_batches(tmp_path, write_shapes, monkeypatch):
    held = loader(write_shapes(tmp_path, 2, side=30), crop="shift")
    monkeypatch.setattr("classification.training.loading.MAX_BYTES_IN_MEMORY", 0)
    streamed = loader(tmp_path, crop="shift")
    assert held.held is not None and streamed.held is None
    assert torch.equal(held(0, np.array([4, 1])).inputs[0], streamed(0, np.array([4, 1])).inputs[0])


@pytest.mark.parametrize("crop", ["shift", "area"])
def test_an_unreadable_image_is_replaced_with_its_label_and_reported(tmp_path, write_shapes, crop):
    write_shapes(tmp_path, 1)
    (tmp_path / "bar/0.png").write_text("not an image")
    load = loader(tmp_path, crop=crop)
    batch = load(0, np.array([0, 2]))
    assert batch.inputs[1].tolist() == [2, 2] and torch.equal(*batch.inputs[0])
    assert [problem.file for problem in batch.problems] == [str(tmp_path / "bar/0.png")]
    with pytest.raises(UserError, match=r"bar/0\.png"):
        load(0, np.array([0]))


def test_a_large_jpeg_is_decoded_small_upright_and_never_when_truncated(tmp_path):
    (tmp_path / "a").mkdir()
    path, exif = tmp_path / "a/turned.JPG", Image.Exif()
    exif[0x0112] = 6
    smooth = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (320, 160))
    Image.fromarray(smooth).save(path, exif=exif)
    split = DataSet(tmp_path).read("all")
    reduced = split.image(0, 30)
    assert reduced.shape == (80, 40, 3)
    assert np.abs(reduced - cv2.resize(np.rot90(smooth, -1), (40, 80)).astype(float)).mean() < 4
    assert split.image(0, 81).shape == (320, 160, 3)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match="truncated"):
        split.image(0, 30)


def test_twelve_bit_images_train_as_they_are_predicted(tmp_path):
    (tmp_path / "a").mkdir()
    cv2.imwrite(str(tmp_path / "a/0.tif"), np.linspace(0, 4095, 256).astype(np.uint16).reshape(16, 16))
    load = loader(tmp_path, crop="shift")
    square = load(0, np.array([0])).inputs[0][0].numpy()
    assert square.max() == 255 and np.array_equal(square, load.split.image(0))
