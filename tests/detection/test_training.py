import json
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from resight_tools.scenes import write_class_folders, write_coco

import classification
import detection
from detection import Detector, TrainConfig
from detection.config import OutputOptions
from detection.data import read_split
from detection.inference.pipeline import alone
from detection.model.files import save_detector
from detection.training.presets import choose_start, resolve
from detection.training.transfer import starting_network
from resight.checkpoints.weights import read_weights
from resight.errors import UserError
from resight.recipes import from_recipe, shipped_recipes
from resight.report.comparison import compare
from resight.runtime.devices import Runtime


def start(data, classes=None, on_cpu=True, **options):
    split = read_split(data, "train")
    split = replace(split, classes=classes or split.classes)
    given = TrainConfig(data=data, out="unused", **options)
    source = choose_start(given, on_cpu)
    config = resolve(given, source, split, split, Runtime(torch.device("cpu" if on_cpu else "cuda"), torch.float32))
    return config, starting_network(config, source, split)


def test_a_detector_learns_from_scratch_and_its_file_scores_the_same(trained_detector, scenes):
    run, trained = trained_detector
    assert trained.evaluation.summary["AP50"] > 0.5
    names = {"config.yaml", "metrics.jsonl", "model.safetensors", "best.safetensors", "resume.pt", "report.html"}
    names |= {"fingerprints.msgpack", "scorecard.npz"}
    assert {path.name for path in run.iterdir()} == names
    assert detection.evaluate(run, scenes, device="cpu").summary == trained.evaluation.scores.summary
    losses = [line["val_loss"] for line in trained.history if "val_loss" in line]
    assert losses[-1] < losses[0]


def test_a_run_keeps_what_compare_needs(trained_detector):
    run, trained = trained_detector
    (shown,) = compare([run]).as_json()["experiments"]
    scored = {name: score for name, score in trained.evaluation.per_class.items() if score is not None}
    assert shown["per_class"] == pytest.approx(scored, abs=1e-6)
    assert shown["milliseconds_per_image"] > 0 and shown["hardware"].startswith("cpu")


def test_the_best_f1_threshold_is_the_default(trained_detector, scenes):
    run, trained = trained_detector
    detector, images = Detector.load(run), sorted((scenes / "val").iterdir())
    assert detector.options.threshold == trained.evaluation.threshold
    confident, all_found = detector(images), detector.with_options(threshold=0.001)(images)
    assert 0 < sum(map(len, confident)) < sum(map(len, all_found))
    assert min(found.scores.min(initial=1) for found in confident) >= trained.evaluation.threshold
    assert min(found.scores.min() for found in all_found) < detector.options.min_score


@pytest.mark.parametrize("arch", ["c4", "fpn"])
def test_a_pretrained_cifar_sized_rc_network_transfers_whole(scenes, tmp_path, arch):
    write_class_folders(tmp_path / "shapes", 5, np.random.default_rng(0))
    options = {"backbone": "rc_resnet29", "backbone_options": {"width": 0.125}, "steps": 2, "batch_size": 8}
    classification.train(classification.TrainConfig(data=tmp_path / "shapes", out=tmp_path / "cls", **options))
    pretrained = read_weights(tmp_path / "cls")
    options = {"size": 96, "steps": 2, "regions": 4, "proposals": 4, "weights": str(tmp_path / "cls"), "lr": 1e-12}
    detection.train(TrainConfig(data=scenes, out=tmp_path / "det", arch=arch, **options))
    saved = read_weights(tmp_path / "det")
    tensors = {
        key.removeprefix("backbone.").replace("roi_heads.stage", "stages.2"): t for key, t in saved.tensors.items()
    }
    for key, tensor in pretrained.tensors.items():
        if not key.startswith("fc.") and "num_batches" not in key:
            torch.testing.assert_close(tensors[key], tensor)
    assert saved.description["architecture"]["mean"] == pretrained.description["mean"]
    with pytest.raises(UserError, match="don't fit this network"):
        start(scenes, weights=str(tmp_path / "cls"), backbone="resnet20")


def test_fine_tuning_carries_rows_by_name_and_adds_context_without_a_trace(make_network, make_image, scenes, tmp_path):
    source = make_network("fpn", classes=("couch", "cat", "airplane", "tv", "dining table"), class_ids=range(5))
    save_detector(tmp_path / "coco.safetensors", source, OutputOptions(size=96))
    voc = "aeroplane", "diningtable", "sofa", "cat", "tvmonitor"
    _, tuned = start(scenes, voc, weights=str(tmp_path / "coco.safetensors"), context=True)
    runtime, options = Runtime(torch.device("cpu"), torch.float32), detection.config.DetectorOptions(size=96)
    before, after = (Detector.of(alone(network, options), runtime)(make_image()) for network in (source, tuned))
    assert len(before) > 5 and tuned.architecture.context
    np.testing.assert_allclose(after.boxes, before.boxes, atol=1e-3)
    np.testing.assert_allclose(after.scores, before.scores, atol=1e-5)
    spelling = dict(zip(("airplane", "dining table", "couch", "cat", "tv"), voc, strict=True))
    assert after.labels == [spelling[label] for label in before.labels]

    _, partly = start(scenes, ("dog", "cat", "x", "y", "z"), weights=str(tmp_path / "coco.safetensors"))
    old, new = source.roi_heads.predictor.bbox_pred.weight, partly.roi_heads.predictor.bbox_pred.weight
    assert torch.equal(new[8:12], old[8:12]) and new[4:8].abs().max() < 0.01


def test_fine_tuning_keeps_a_shared_box_layer_whatever_the_classes(make_network, scenes, tmp_path):
    source, path = make_network("fpn", light=True, shared_boxes=True), tmp_path / "source.safetensors"
    save_detector(path, source, OutputOptions(size=96))
    _, tuned = start(scenes, ("x", "c", "y", "z", "w"), weights=str(path))
    torch.testing.assert_close(
        tuned.roi_heads.predictor.bbox_pred.state_dict(), source.roi_heads.predictor.bbox_pred.state_dict()
    )
    assert torch.equal(tuned.roi_heads.predictor.cls_score.weight[2], source.roi_heads.predictor.cls_score.weight[3])
    with pytest.raises(UserError, match="--shared-boxes cannot change"):
        start(scenes, weights=str(path), shared_boxes=False)


def test_an_ensemble_matches_classes_by_name(make_network, make_image, tmp_path):
    network = make_network()
    save_detector(tmp_path / "a.safetensors", network, OutputOptions(size=96))
    network.architecture = network.architecture.changed(classes=("c", "a", "b"))
    for weight in network.roi_heads.predictor.parameters():
        weight.data = weight.unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1)
    save_detector(tmp_path / "b.safetensors", network, OutputOptions(size=96))
    save_detector(tmp_path / "c.safetensors", make_network(classes=("a", "b", "x")), OutputOptions(size=96))
    a, b, c = (tmp_path / f"{name}.safetensors" for name in "abc")
    alone, together = (Detector.load(models, precision="fp32")(make_image()) for models in (a, [a, b]))
    assert together.labels == alone.labels
    np.testing.assert_allclose(together.scores, alone.scores, atol=1e-5)
    with pytest.raises(UserError, match="c.safetensors: has other classes"):
        Detector.load([a, c])


def test_a_bad_image_is_reported_by_training_and_stops_evaluation(scenes, tiny_options, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    for path in data / "train/train_5.jpg", data / "val/val_2.jpg":
        path.write_bytes(path.read_bytes()[:900])
    trained = detection.train(TrainConfig(data=data, out=tmp_path / "run", epochs=1, batch_size=20, **tiny_options))
    assert [problem.file for problem in (*trained.problems, *trained.evaluation.problems)] == [
        str(data / "train/train_5.jpg"),
        str(data / "val/val_2.jpg"),
    ]
    assert "train_5.jpg" in (tmp_path / "run/report.html").read_text()
    with pytest.raises(UserError, match="val_2.jpg: not a readable image"):
        detection.evaluate(tmp_path / "run", data)


def test_small_objects_in_large_images_get_tiles_and_dense_scenes_get_room(tmp_path, tiny_options):
    rng = np.random.default_rng(0)
    write_coco(tmp_path / "large", "train", 1, rng, size=(900, 1200), count=20, radii=(6, 7))
    write_coco(tmp_path / "dense", "train", 1, rng, size=(320, 400), count=900, radii=(8, 9))
    network = {name: tiny_options[name] for name in ("backbone", "backbone_options", "weights")}
    large, dense = start(tmp_path / "large", **network)[0], start(tmp_path / "dense", **network)[0]
    assert large.tile == large.size == 512 and large.pyramid[0] == 4
    objects = len(json.loads((tmp_path / "dense/annotations/instances_train.json").read_text())["annotations"])
    assert dense.tile is None and 200 < objects < dense.max_detections < dense.proposals


@pytest.mark.parametrize("name", shipped_recipes("detection"))
def test_recipes_keep_the_papers_values_on_any_device(name, scenes):
    small = {"backbone": "resnet18", "backbone_options": {"width": 0.125}, "weights": "none"}
    recipe = from_recipe(TrainConfig, name, data=scenes, out="unused", **small)
    config, _ = start(scenes, **{key: value for key, value in recipe.given().items() if key not in ("data", "out")})
    assert (config.arch, config.size, config.long_side, config.regions, config.nms) == ("c4", 600, 1000, 128, 0.3)
    assert (config.optimizer, config.lr, config.weight_decay, config.schedule) == ("sgd", 1e-3, 5e-4, "step")
    assert config.steps * config.milestones[0] in (60_000, 240_000)


@pytest.mark.parametrize("optimizer, decay", [("muon", 0.05), ("adamw", 0.05), ("adam", 1e-4), ("sgd", 1e-4)])
def test_the_default_decay_suits_the_optimiser(scenes, tiny_options, optimizer, decay):
    assert start(scenes, optimizer=optimizer, **tiny_options)[0].weight_decay == decay


def test_the_long_side_follows_the_size_and_hardware_is_fixed_on_loading(trained_detector, scenes):
    run, _ = trained_detector
    assert from_recipe(TrainConfig, run / "config.yaml", size=300).long_side == 500
    detector = Detector.load(run, precision="fp32")
    assert detector.with_options(size=48).with_options(size=300).options.long_side == 500
    with pytest.raises(UserError, match="already loaded"):
        detector.with_options(precision="bf16")


def test_repeating_the_command_resumes_it_and_bn_is_recomputed_without_eps(make_network, scenes, tmp_path):
    network = make_network(bn_eps=0.0)
    save_detector(tmp_path / "first/model.safetensors", network, OutputOptions(size=96))
    options = {"data": scenes, "weights": str(tmp_path / "first"), "steps": 1, "recompute_bn": 2, "proposals": 5}
    for _ in range(2):
        assert detection.train(TrainConfig(out=tmp_path / "run", resume=True, **options)).history[-1]["step"] == 1
    key = "backbone.stem.unit.bn.running_mean"
    assert not torch.allclose(read_weights(tmp_path / "run").tensors[key], network.state_dict()[key], atol=0.01)


def test_no_image_is_both_trained_on_and_scored_by_default(scenes, tiny_options, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    shutil.copy(data / "val/val_1.jpg", data / "train/train_7.jpg")
    trained = detection.train(TrainConfig(data=data, out=tmp_path / "copied", steps=1, crop_size=None, **tiny_options))
    assert torch.load(tmp_path / "copied/resume.pt")["plan"].startswith("119 images")
    assert "train_7.jpg" in (tmp_path / "copied/report.html").read_text()

    (data / "annotations/instances_val.json").unlink()
    trained = detection.train(TrainConfig(data=data, out=tmp_path / "unsplit", steps=1, **tiny_options))
    assert list(detection.evaluate(tmp_path / "unsplit", data).truth.files) == list(trained.evaluation.truth.files)
    for score in detection.evaluate, detection.ablate:
        with pytest.raises(UserError, match="validated on different images"):
            score([tmp_path / "copied", tmp_path / "unsplit"], data)
    write_coco(data, "train", 20, np.random.default_rng(1), size=(96, 128))
    with pytest.raises(UserError, match="may have been trained on"):
        detection.evaluate(tmp_path / "unsplit", data)
    write_coco(data, "val", 2, np.random.default_rng(2), size=(96, 128))
    assert detection.evaluate(tmp_path / "unsplit", data).truth.name == "val"


def test_a_model_saved_by_ctrl_c_has_a_threshold(trained_detector, scenes, tmp_path):
    config = TrainConfig(data=scenes, out=tmp_path, weights=str(trained_detector[0]), steps=9, lr=1e-9, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        detection.train(config, callbacks=[lambda event: event.step and signal.raise_signal(signal.SIGINT)])
    assert 0.05 < Detector.load(tmp_path).options.threshold < 1
