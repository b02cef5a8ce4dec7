import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import functional as reference

from classification.config import ViewOptions
from classification.inference.views import Framing
from resight.errors import UserError

FRAMING = Framing(28)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize("shape", [(50, 77), (91, 40), (32, 35), (10, 13)])
def test_one_and_ten_crops_are_torchvisions(shape):
    image = noise(*shape)
    resized = reference.resize(Image.fromarray(image), 32)
    assert np.array_equal(FRAMING.views(image, ViewOptions())[0], reference.center_crop(resized, 28))
    ours = {view.tobytes() for view in FRAMING.views(image, ViewOptions(crops=10))}
    five = [np.asarray(crop) for crop in reference.five_crop(resized, 28)]
    assert ours == {view.tobytes() for crop in five for view in (crop, crop[:, ::-1])}


@pytest.mark.parametrize("crops", [12, 144])
def test_inceptions_crops_are_all_different(crops):
    views = FRAMING.views(noise(50, 90), ViewOptions(crops=str(crops)))
    assert {view.shape for view in views} == {(28, 28, 3)}
    assert len(views) == len({view.tobytes() for view in views}) == crops


def test_dense_views_are_the_whole_image_and_a_strip_is_cut_first():
    views = FRAMING.views(noise(50, 100), ViewOptions(dense_sizes=[20, 30]))
    assert [view.shape[:2] for view in views] == [(20, 40), (20, 40), (30, 60), (30, 60)]
    assert FRAMING.views(noise(1, 100_000), ViewOptions(dense_sizes=20))[0].shape == (20, 160, 3)


@pytest.mark.parametrize("options", [{"crops": 5}, {"crops": "ten"}, {"crops": None}, {"crops": 10, "dense_sizes": 32}])
def test_bad_options(options):
    with pytest.raises(UserError, match="--crops"):
        ViewOptions(**options)
