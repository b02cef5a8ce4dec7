import json

import pytest
import safetensors.torch
import timm
import torch
import torchvision

import backbones
import classification
import detection
import detection.localization
from classification.inference.views import Framing
from classification.model import Model, Normalise
from detection.config import OutputOptions
from detection.model.files import save_detector
from resight.checkpoints import weights as reading
from resight.data.images import write_image
from resight.errors import UserError

NARROW = {"width": 1 / 16}


def described(name, options):
    return {"backbone": name, "backbone_options": options}


@pytest.mark.parametrize(
    ("trained", "wanted"),
    [
        (("resnet101_paper", {}), ("resnet101", {})),
        (("resnet50", {"stride_in": "1x1"}), ("resnet50", {})),
        (("plain20", {}), ("resnet20", {})),
        (("resnet18", {"shortcut": "A"}), ("plain18", {})),
        (("inception_v3_151", {}), ("inception_v3", {})),
        (("inception_v2_79", {}), ("inception_v2_151", {})),
        (("inception_v2", {"linear_first": True}), ("inception_v2", {})),
    ],
)
def test_a_network_with_the_same_tensors_but_other_arithmetic_is_refused(trained, wanted):
    with torch.device("meta"):
        source, target = (backbones.create(name, **options) for name, options in (trained, wanted))
    assert {k: v.shape for k, v in source.state_dict().items()} == {k: v.shape for k, v in target.state_dict().items()}
    with pytest.raises(UserError, match=f"run: .* Give --backbone {trained[0]}"):
        backbones.require_origin(*wanted, described(*trained), "run")


@pytest.mark.parametrize(
    ("description", "wanted"),
    [
        (described("resnet50_paper", {}), ("resnet50", {"stride_in": "1x1"})),
        (described("resnet18", {"zero_init": True}), ("resnet18", {})),
        (described("rcs_resnet29", {}), ("rc_resnet29", {})),
        ({"published_as": "inception_v3"}, ("inception_v3", {"dropout": 0.5, "auxiliary": "none"})),
        ({"published_as": "resnext50_32x4d"}, ("resnext50_32x4d", {})),
    ],
)
def test_other_names_and_training_options_of_the_same_network_are_accepted(description, wanted):
    assert backbones.require_origin(*wanted, description, "run") is None


@pytest.fixture(scope="module")
def folders(tmp_path_factory, make_image):
    root = tmp_path_factory.mktemp("folders")
    for number in range(12):
        (root / "ab"[number % 2]).mkdir(exist_ok=True)
        write_image(root / "ab"[number % 2] / f"{number}.png", make_image(seed=number))
    return root


@pytest.fixture(params=["classification", "detection", "localization"])
def train(request, scenes, folders, tmp_path):
    task = {"classification": classification, "detection": detection, "localization": detection.localization}
    task, data = task[request.param], folders if request.param == "classification" else scenes
    return lambda **options: task.train(task.TrainConfig(data=data, out=tmp_path / "run", steps=1, **options))


def test_no_task_trains_on_weights_of_the_other_stride(train, tmp_path):
    path = tmp_path / "model.safetensors"
    Model("resnet50_paper", NARROW, ["a", "b"], Framing(32), Normalise([0.5] * 3, [0.5] * 3)).save(path)
    with pytest.raises(UserError, match="Give --backbone resnet50_paper"):
        train(weights=str(path), backbone="resnet50", backbone_options=NARROW)


def test_nor_does_a_detector_continue_with_the_other_stride(make_network, scenes, tmp_path):
    save_detector(path := tmp_path / "model.safetensors", make_network(backbone="resnet50_paper"), OutputOptions())
    config = detection.TrainConfig(data=scenes, out=tmp_path / "run", steps=1, weights=str(path), backbone="resnet50")
    with pytest.raises(UserError, match="Give --backbone resnet50_paper"):
        detection.train(config)


def publish(folder, architecture, tensors, **more):
    """A folder as timm saves it for the hub."""
    preprocessing = {"mean": [0.4] * 3, "std": [0.3] * 3, "input_size": [3, 64, 64], "crop_pct": 1}
    config = {"architecture": architecture, "pretrained_cfg": preprocessing | {"interpolation": "bicubic"}, **more}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


@pytest.fixture(scope="module")
def blurred(tmp_path_factory):
    folder, tensors = tmp_path_factory.mktemp("hub"), timm.create_model("resnetblur18").state_dict()
    assert backbones.identify(tensors) == "resnet18"
    publish(folder, "resnetblur18", tensors)
    return folder


@pytest.mark.parametrize("downloaded", [False, True])
def test_no_task_takes_timms_blurred_net_for_a_plain_one(train, blurred, monkeypatch, downloaded):
    monkeypatch.setattr(reading, "_hub_file", lambda name, file: blurred / file)
    with pytest.raises(UserError, match="Give --backbone timm/resnetblur18"):
        train(weights=str(blurred / "model.safetensors") if downloaded else "timm/resnetblur18.a1", backbone="resnet18")


@pytest.mark.parametrize(
    ("architecture", "more", "expected"),
    [
        ("resnet50", {}, ("resnet50", {})),
        ("wide_resnet50_2", {}, ("wide_resnet50", {})),
        ("resnetaa50", {}, ("timm/resnetaa50", {})),
        ("resnet26", {}, ("timm/resnet26", {})),  # our resnet26 is a CIFAR net
        ("resnet50", {"model_args": {"act_layer": "silu"}}, ("timm/resnet50", {"act_layer": "silu"})),
    ],
)
def test_published_weights_choose_their_own_network(tmp_path, architecture, more, expected):
    publish(tmp_path, architecture, {"w": torch.ones(1)}, **more)
    weights = reading.read_weights(tmp_path / "model.safetensors")
    assert backbones.origin(*weights) == expected
    assert weights.description["std"] == [0.3] * 3


def test_torchvisions_weights_are_refused_by_the_papers_stride(monkeypatch):
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: {"w": torch.ones(1)})
    _, description, source = reading.read_weights("ResNet101_Weights.IMAGENET1K_V2")
    with pytest.raises(UserError, match="Give --backbone resnet101,"):
        backbones.require_origin("resnet101_paper", {}, description, source)
