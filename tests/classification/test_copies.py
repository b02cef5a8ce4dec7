import shutil

import numpy as np
import torch
from PIL import Image

from classification import TrainConfig
from classification.training.run import training_task
from resight.runtime.devices import Runtime


def test_copies_of_validation_images_are_not_trained_on(tmp_path):
    for number, name in enumerate(
        f"{split}/{label}/{n}.bmp" for split in ("train", "val") for label in "ab" for n in "12"
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.zeros((32, 32, 3), np.uint8)
        pixels[0, 0] = number  # all files have one size, and the same bytes in their middle
        Image.fromarray(pixels).save(tmp_path / name)
    shutil.copy(tmp_path / "val/a/1.bmp", tmp_path / "train/a/3.bmp")

    def trained_on(**options):
        config = TrainConfig(data=tmp_path, out=tmp_path / "run", backbone="resnet8", flip=False, **options)
        return training_task(config, Runtime(torch.device("cpu"), torch.float32))[2]

    training = trained_on()
    assert sorted(file[-7:] for file in training.files) == ["a/1.bmp", "a/2.bmp", "b/1.bmp", "b/2.bmp"]
    assert training.problems[0].file.endswith("3.bmp") and len(trained_on(keep_copies=True)) == 5
