"""The benchmark's peer has to be a fair one."""

import numpy as np
import torch
import torchvision

from benchmarks import peer
from detection.data import read_split


def test_folding_bn_changes_no_output():
    torch.manual_seed(0)
    resnet, images = torchvision.models.resnet18(), torch.randn(4, 3, 64, 64)
    resnet(images)  # gives BN statistics of its own
    folded = peer.folded_resnet("resnet18", resnet.state_dict())
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(images), resnet.eval()(images), atol=1e-4, rtol=1e-4)


def test_a_mirrored_sample_keeps_its_boxes_on_their_objects(scenes):
    split, crops = read_split(scenes, "val"), []
    for mirror in False, True:
        image, target = peer._sample(split, 0, mirror, torch.device("cpu"))
        x1, y1, x2, y2 = target["boxes"][0].round().int().tolist()
        crops.append(image[:, y1:y2, x1:x2])
    assert torch.equal(crops[0], crops[1].flip(2))
    np.testing.assert_array_equal(target["labels"], split.labels[split.rows(0)] + 1)
