import re
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torchvision.models import detection as stock

from detection import Detector, TrainConfig
from detection.data import read_split
from detection.model.files import SavedDetector, save_detector
from detection.training import presets
from detection.training.transfer import starting_network
from resight.checkpoints.model_files import Weights
from resight.errors import UserError
from resight.runtime.devices import Runtime

SMALL = {"min_size": 128, "max_size": 200, "rpn_post_nms_top_n_test": 60}
OURS = {"size": 128, "max_size": 200, "proposals": 60, "precision": "fp32", "device": "cpu"}


@pytest.fixture(scope="module", params=["fasterrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn_v2"])
def model(request, enliven, make_image):
    torch.manual_seed(0)
    model = enliven(getattr(stock, request.param)(weights=None, weights_backbone=None, **SMALL)).eval()
    for name, weight in model.named_parameters():  # small residuals, as in a trained net: large ones amplify rounding
        weight.data *= 0.2 if name.endswith("bn3.weight") else 1
    # With arbitrary statistics the image fades out in the trunk, and rounding would decide which anchors are best.
    torch.optim.swa_utils.update_bn([torch.from_numpy(make_image()).permute(2, 0, 1)[None] / 64 - 2], model.backbone)
    layer, logits = model.roi_heads.box_predictor.cls_score, []
    with torch.no_grad(), layer.register_forward_hook(lambda _, __, output: logits.append(output - layer.bias)):
        model([torch.from_numpy(make_image()).permute(2, 0, 1) / 255])
        layer.weight *= 2.5 / logits[0].std()
    return model


def test_imported_detector_gives_torchvisions_detections_also_after_saving(model, make_image, tmp_path):
    torch.save(model.state_dict(), tmp_path / "coco.pth")
    image = make_image(110, 171)
    with torch.no_grad():
        (expected,) = model([torch.from_numpy(image).permute(2, 0, 1) / 255])
    assert len(expected["scores"]) >= 20
    saved = SavedDetector.of(Weights(model.state_dict(), {}, "coco"))
    save_detector(tmp_path / "coco.safetensors", saved.build(), saved.output)
    names = stock.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    for file in "coco.pth", "coco.safetensors":
        found = Detector.load(tmp_path / file, **OURS)(image)
        # Detections whose scores differ only by rounding may change places, so each is paired with its nearest.
        distances = np.abs(expected["boxes"].numpy()[:, None] - found.boxes).sum(2)
        order = (distances + 100 * np.abs(expected["scores"].numpy()[:, None] - found.scores)).argmin(1)
        assert sorted(order) == list(range(len(found)))
        np.testing.assert_allclose(found.boxes[order], expected["boxes"], atol=0.05, rtol=0)
        np.testing.assert_allclose(found.scores[order], expected["scores"], atol=1e-4, rtol=0)
        assert [re.sub(r" \d+$", "", found.labels[i]) for i in order] == [names[i] for i in expected["labels"]]


@pytest.mark.parametrize("model", ["fasterrcnn_resnet50_fpn"], indirect=True)
def test_the_released_v1_file_has_older_names_and_no_eps(model, monkeypatch):
    released = {
        re.sub(r"(_blocks\.\d)\.0\.|(head\.conv)\.0\.0\.", r"\1\2.", key): tensor
        for key, tensor in model.state_dict().items()
        if "num_batches" not in key
    }
    model.load_state_dict(dict(released))  # torchvision knows these names
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda url, **_: released)
    for name in "FasterRCNN_ResNet50_FPN_Weights.COCO_V1", "fasterrcnn_resnet50_fpn":
        assert Detector.load(name).classes[:2] == ("person", "bicycle")
    network = SavedDetector.of(Weights(released, {}, "released")).build()
    assert {module.eps for module in network.modules() if hasattr(module, "eps")} == {0}

    del released["roi_heads.box_head.fc7.bias"]
    with pytest.raises(UserError, match="released: .*1 missing"):
        SavedDetector.of(Weights(released, {}, "released")).build()


def test_on_a_gpu_training_starts_from_cocos_detector_at_a_size_that_suits_the_data(model, scenes, monkeypatch):
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda url, **_: model.state_dict())
    given, split = TrainConfig(data=scenes, out="unused"), read_split(scenes, "train")
    start = presets.choose_start(given, on_cpu=False)
    config = presets.resolve(given, start, split, split, Runtime(torch.device("cuda"), torch.bfloat16))
    network = starting_network(config, start, split)
    assert torch.equal(network.rpn.convs[0].conv.weight, model.rpn.head.conv[0][0].weight)
    assert network.architecture.classes == split.classes
    assert (config.weights, config.optimizer) == (presets.COCO_V1, "adamw") and config.size <= 2 * 96
    assert (config.lr, config.lr_batch_size) == (pytest.approx(1e-4), 2)
    assert presets.choose_start(config, on_cpu=True).detector  # as when the run is resumed, on any device


def test_without_a_download_the_error_names_another_start(monkeypatch):
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", Mock(side_effect=OSError("no route")))
    with pytest.raises(UserError, match="cannot download .*no route.* --backbone resnet50"):
        presets.choose_start(TrainConfig(data="unused", out="unused"), on_cpu=False)
