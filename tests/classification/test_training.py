import itertools
import signal

import numpy as np
import pytest
import torch

import backbones
from classification import Classifier, TrainConfig, evaluate, train
from classification.data import DataSet
from classification.inference.views import Framing
from classification.model import PIXEL_MEAN, Model, Normalise
from classification.training import augmentation
from classification.training.defaults import resolve
from classification.training.loading import Loader
from classification.training.run import Learner
from resight.checkpoints.model_files import Weights
from resight.checkpoints.weights import read_weights
from resight.errors import UserError
from resight.recipes import from_recipe, saved_options, shipped_recipes
from resight.runtime.devices import Runtime

CPU = Runtime(torch.device("cpu"), torch.float32)


def resolved(config):
    return resolve(config, CPU, *DataSet(config.data).for_training())[0]


def test_it_learns_and_the_saved_model_scores_the_same(learnt, shapes):
    out, trained = learnt
    assert trained.evaluation.summary["top1"] >= 0.9
    assert evaluate(out, shapes, device="cpu", precision="fp32").summary == trained.evaluation.summary


def test_the_model_file_is_the_backbone_and_describes_itself(learnt, shapes):
    tensors, description, _ = read_weights(learnt[0])
    assert tensors.keys() == backbones.create("resnet8", 3).state_dict().keys()
    split = DataSet(shapes).read("train")
    pixels = np.stack([split.image(index) for index in range(len(split))]).reshape(-1, 3) / 255
    assert description["mean"] == pytest.approx(pixels.mean(0), abs=1e-4)
    assert description["std"] == pytest.approx(pixels.std(0), abs=1e-4)
    expected = {"task": "classification", "backbone": "resnet8", "classes": ["bar", "disc", "ring"], "image_size": 16}
    assert description.items() >= expected.items()


@pytest.mark.parametrize("crop", ["shift", "area"])
def test_a_resumed_run_ends_bit_identical(tmp_path, shapes, quick, monkeypatch, crop):
    options = quick | {"data": shapes, "steps": 6, "batch_size": 48, "crop": crop}
    options |= {"mixup": 1, "cutmix": 1, "colour_noise": 0.1, "pixel_mean": True}
    train(TrainConfig(out=tmp_path / "whole", **options))
    load, calls = Loader.__call__, itertools.count(1)

    def interrupted(*arguments):
        if next(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return load(*arguments)

    monkeypatch.setattr(Loader, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(TrainConfig(out=tmp_path / "parts", **options))
    before = saved_options(tmp_path / "parts")
    train(TrainConfig(out=tmp_path / "parts", resume=True, **options))
    assert saved_options(tmp_path / "parts") == before
    whole, parts = (read_weights(tmp_path / name).tensors for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)


def test_the_mean_image_is_saved_and_subtracted(tmp_path, shapes, quick):
    trained = train(TrainConfig(data=shapes, out=tmp_path, pixel_mean=True, **quick))
    weights, split = read_weights(tmp_path), DataSet(shapes).read("train")
    normalised = Normalise.of(weights)(torch.from_numpy(np.stack([split.image(i) for i in range(len(split))])))
    assert weights.tensors[PIXEL_MEAN].shape == (3, 16, 16) and normalised.mean(0).abs().max() < 1e-4
    assert evaluate(tmp_path, shapes, device="cpu", precision="fp32").summary == trained.evaluation.summary
    assert len(Classifier.load(tmp_path, dense_sizes=24)(split.image(0)).labels) == 3


def test_evaluation_never_takes_training_images_by_default(tmp_path, shapes, quick):
    for name, options in {"unsplit": {"data": shapes / "train"}, "val": {"data": shapes, "train_split": "val"}}.items():
        trained = train(TrainConfig(out=tmp_path / name, seed=7, **quick, **options))
        assert trained.evaluation.split.name == "held-out"
        assert evaluate(tmp_path / name, options["data"]).files.tolist() == trained.evaluation.files.tolist()


def test_a_changed_folder_or_another_member_cannot_bring_training_images_in(tmp_path, write_shapes, shapes, quick):
    data, run = write_shapes(tmp_path / "photos", 5), tmp_path / "run"
    held = train(TrainConfig(data=data, out=run, **quick)).evaluation.files.tolist()
    data = data.rename(tmp_path / "moved")
    for name in "bar", "disc", "ring":
        write_shapes(tmp_path / "more", 5, [name], seed=1).joinpath(name).rename(data / name / "more")
    assert evaluate(run, data).files.tolist() == evaluate(run, data, "held-out").files.tolist() == held
    assert len(evaluate(run, data, "all").files) == 30
    with pytest.raises(UserError, match="may have been trained on"):
        evaluate(run, write_shapes(tmp_path / "other", 10, seed=2))

    weights = read_weights(run)
    other = weights._replace(description=weights.description | {"train_split": "trainval"})
    with pytest.raises(UserError, match="trained on 'val'"):
        evaluate([weights, other], shapes)


def test_unreadable_images_and_a_last_batch_of_one_do_not_end_a_run(tmp_path, write_shapes, quick):
    write_shapes(tmp_path / "train", 3)
    write_shapes(tmp_path / "val", 1)
    broken = [tmp_path / "train/bar/0.png", tmp_path / "val/bar/0.png"]
    for path in broken:
        path.write_text("broken")
    # Four pixels leave a 1×1 map, on which BN cannot train with one image.
    trained = train(TrainConfig(data=tmp_path, out=tmp_path / "run", size=4, **quick | {"batch_size": 4, "steps": 3}))
    assert [problem.file for problem in trained.problems + trained.evaluation.problems] == list(map(str, broken))
    assert trained.evaluation.summary["top5"] == pytest.approx(2 / 3)


def test_fine_tuning_takes_the_network_and_preprocessing_of_its_weights(learnt, tmp_path, write_shapes):
    data = write_shapes(tmp_path / "data", 5, ["bar", "disc"], side=40)
    train(TrainConfig(data=data, out=tmp_path / "run", weights=str(learnt[0]), steps=1, lr=1e-9))
    before, after = read_weights(learnt[0]), read_weights(tmp_path / "run")
    torch.testing.assert_close(after.tensors["fc.weight"], before.tensors["fc.weight"][:2])
    assert all(after.description[key] == before.description[key] for key in ("backbone", "mean", "std", "image_size"))
    torch.testing.assert_close(after.tensors["stem.unit.conv.weight"], before.tensors["stem.unit.conv.weight"])


def test_defaults_follow_the_images(tmp_path, shapes, write_shapes, monkeypatch):
    small = resolved(TrainConfig(data=shapes, out=tmp_path))
    assert (small.backbone, small.weights, small.size, small.crop, small.epochs) == (
        "resnet20",
        "none",
        16,
        "shift",
        100,
    )
    published = {"image_size": 224, "published_as": "resnet18"}
    monkeypatch.setattr("resight.checkpoints.weights.read_weights", lambda name: Weights({}, published, name))
    large = resolved(TrainConfig(data=write_shapes(tmp_path, 2, side=100), out=tmp_path, minutes=1))
    assert (large.backbone, large.weights, large.size, large.crop) == ("resnet18", "timm/resnet18.tv_in1k", 224, "area")
    assert large.lr < small.lr and large.epochs is None


@pytest.mark.parametrize(
    ("given", "chosen"),
    [
        ({}, ("muon", 0.02, 0.1)),
        ({"lr": 0.1}, ("sgd", 0.1, 5e-4)),
        ({"weight_decay": 1e-4}, ("sgd", 0.2, 1e-4)),
        ({"optimizer": "sgd"}, ("sgd", 0.2, 5e-4)),
        ({"optimizer": "muon"}, ("muon", 0.02, 0.1)),
        ({"backbone": "resnet18", "weights": "none", "size": 32}, ("sgd", 0.2, 5e-4)),
        ({"size": 96}, ("sgd", 0.2, 5e-4)),
    ],
)
def test_muon_is_chosen_only_where_no_option_was_meant_for_sgd(tmp_path, shapes, given, chosen):
    config = resolved(TrainConfig(data=shapes, out=tmp_path, **given))
    assert (config.optimizer, config.lr, config.weight_decay) == chosen
    assert config.given("optimizer")


def test_losses_are_the_papers_with_smoothing_mixing_and_the_auxiliary_head():
    config = TrainConfig(data=".", out=".", label_smoothing=0.1, mixup=1, flip=False)
    model = Model("inception_v3_79", {"width": 0.05}, list("abcd"), Framing(24), Normalise([0.5] * 3, [0.5] * 3)).eval()
    squares, labels = torch.randint(256, (2, 24, 24, 3), dtype=torch.uint8), torch.tensor([1, 3])
    drawn = augmentation.draw(config, 2, 24, 24, np.random.default_rng(0))._replace(kept=0.75)
    images = squares.permute(0, 3, 1, 2) / 127.5 - 1
    targets = 0.9 * torch.tensor([[0, 0.75, 0, 0.25], [0, 0.25, 0, 0.75]]) + 0.1 / 4
    both = model.net.logits_with_auxiliary(0.75 * images + 0.25 * images.flip(0))
    main, auxiliary = (-(targets * logits.log_softmax(1)).sum(1).mean() for logits in both)
    found = Learner(model, config)(squares, labels, drawn)
    torch.testing.assert_close([found["class_loss"], found["auxiliary_loss"]], [main, 0.4 * auxiliary])


@pytest.mark.parametrize("name", shipped_recipes("classification"))
def test_a_recipe_builds_and_leaves_nothing_that_matters_to_the_defaults(name, shapes):
    recipe = from_recipe(TrainConfig, name, data=shapes, out=shapes / "unused")
    config = resolved(recipe)
    unused = {"pad"} if config.crop != "shift" else {"min_area"}
    free = {"size", "train_split", "val_split", "backbone_options", *unused, *["min_area"] * (config.crop == "scale")}
    assert {key for key, value in config if value != getattr(recipe, key)} <= free
    with torch.device("meta"):
        net = backbones.create(config.backbone, 10, **config.backbone_options)
    assert backbones.count(net, config.size)[1] > 0
    assert config.size == (64 if "tiny" in name else net.image_size)


def test_training_on_scores_the_start_and_never_hands_back_a_worse_model(learnt, shapes, tmp_path, quick):
    out, before = learnt
    trained = train(TrainConfig(data=shapes, out=tmp_path, weights=str(out), lr=1, weight_decay=1, warmup=0, **quick))
    first, ruined, last = (line["val_top1"] for line in trained.history if "val_top1" in line)
    assert ruined < first == last == before.evaluation.summary["top1"]
    assert evaluate(tmp_path, shapes, device="cpu", precision="fp32").summary == before.evaluation.summary


def test_a_class_keeps_its_outputs_by_name(learnt, tmp_path, write_shapes):
    data = write_shapes(tmp_path / "data", 5)
    (data / "bar").rename(data / "stroke")
    trained = train(TrainConfig(data=data, out=tmp_path / "run", weights=str(learnt[0]), steps=1, lr=1e-9))
    before, after = (read_weights(run).tensors["fc.weight"] for run in (learnt[0], tmp_path / "run"))
    torch.testing.assert_close(after[:2], before[1:])
    assert not any(torch.allclose(after[2], row) for row in before) and trained.history[0]["step"] == 1
