import json
import shutil
import signal

import numpy as np
import pytest
from resight_tools import evaluate, predict, train_loc

from classification import Classifier
from classification.inference.views import Framing
from classification.model import Model, Normalise
from detection import localization
from detection.data import read_split, write_coco_results
from detection.localization import Localizer, TrainConfig
from detection.localization.loading import ExampleLoader
from detection.metrics.ilsvrc import Examples
from resight.checkpoints.weights import IMAGENET_MEAN, IMAGENET_STD, read_weights
from resight.errors import UserError

TINY = {
    "backbone": "resnet18",
    "backbone_options": {"width": 0.25},
    "weights": "none",
    "device": "cpu",
    "size": 64,
    "region_size": 32,
    "rpn_width": 32,
    "pyramid": (8, 32),
    "anchor_sizes": (20, 30, 44),
    "anchor_ratios": (1,),
    "short_sides": (64, 96),
    "zoom": (1, 1.5),
    "proposals": 6,
}


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("localizer") / "run"
    config = TrainConfig(
        data=scenes, out=out, **TINY, val_split="train-holdout", steps=560, lr=4e-3, validate_every=100
    )
    return out, localization.train(config)


@pytest.fixture(scope="module")
def classifier(scenes, tmp_path_factory):
    """Untrained, with the classes in another order."""
    path, classes = tmp_path_factory.mktemp("classifier") / "model.safetensors", read_split(scenes).classes[::-1]
    Model("resnet18", {"width": 0.125}, list(classes), Framing(32), Normalise(IMAGENET_MEAN, IMAGENET_STD)).save(path)
    return path


def call(tool, *arguments):
    tool.main([str(argument) for argument in arguments])


def test_both_stages_learn_and_the_file_scores_the_same(run, scenes):
    out, trained = run
    baseline, *_, rpn, both = (misses.errors["oracle_error"] for misses in trained.evaluation.misses.values())
    assert max(rpn, both) < min(0.6, baseline - 0.3)
    for part in "region_class_loss", "region_box_loss":
        losses = [line[part] for line in trained.history if part in line]
        assert np.mean(losses[-10:]) < 0.9 * np.mean(losses[:10])
    assert localization.evaluate(out, scenes, device="cpu").rows() == trained.evaluation.rows()
    assert json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])["step"] == 560
    assert "Learning curves of the R-CNN" in (out / "report.html").read_text()


def test_a_call_gives_the_last_rows_boxes_and_follows_the_options(run):
    out, trained = run
    truth, found = trained.evaluation.truth, trained.evaluation.oracle
    found = found.take(found.images == 0)
    asked = truth.files[0], [truth.classes[label] for label in found.labels]
    np.testing.assert_allclose(Localizer.load(out, device="cpu")(*asked), found.boxes, atol=1)
    first_stage = Localizer.load(out, rcnn=False)(*asked)
    np.testing.assert_array_equal(first_stage, Localizer.load(out / "rpn.safetensors")(*asked))
    assert not np.allclose(first_stage, Localizer.load(out)(*asked))
    assert not np.allclose(first_stage, Localizer.load(out, rcnn=False, dense=False)(*asked))
    with pytest.raises(UserError, match="no class 'yeti'"):
        Localizer.load(out)(truth.files[0], "yeti")


def test_only_the_classifiers_best_guesses_count(run, scenes, monkeypatch):
    monkeypatch.setattr("detection.localization.localizer.GUESSES", 2)  # the scenes have only five classes
    out, trained = run
    classes = trained.evaluation.truth.classes
    ranking = np.arange(len(classes), 0, -1.0)
    result = localization.evaluate(out, scenes, classify=lambda images: np.tile(ranking, (len(images), 1)))
    assert set(result.guesses.labels.tolist()) == {0, 1}
    examples = Examples.of(result.truth)
    assert result.last.top5.tolist() == (result.last.oracle | (examples.labels >= 2)).tolist()


def test_evaluate_prints_the_table_of_an_ensemble(run, scenes, classifier, tmp_path, capsys):
    out, result = run[0], tmp_path / "scores.json"
    common = "--data", scenes, "--metric", "ilsvrc-loc", "--json", result, "--out", tmp_path
    call(evaluate, "--model", out, out, "--classifier", classifier, *common)
    scores = json.loads(result.read_text())
    assert [(row["method"], row["network"]) for row in scores["ablation"][-3:]] == [
        ("RPN + R-CNN", "resnet18 (2)"),
        ("RPN", "ensemble"),
        ("RPN + R-CNN", "ensemble"),
    ]
    assert (
        scores["summary"]["top5_error"]
        >= scores["summary"]["oracle_error"]
        == run[1].evaluation.summary["oracle_error"]
    )
    assert "mean box" in capsys.readouterr().out

    write_coco_results(tmp_path / "results.json", run[1].evaluation.oracle, run[1].evaluation.truth)
    call(evaluate, "--predictions", tmp_path / "results.json", "--split", "train-holdout", *common)
    assert json.loads(result.read_text())["per_class"] == scores["per_class"]


def test_predict_draws_five_guesses_and_writes_a_submission(run, scenes, classifier, tmp_path, capsys):
    call(predict, "--model", run[0], "--classifier", classifier, scenes / "val", "--out", tmp_path)
    lines = (tmp_path / "submission.txt").read_text().splitlines()
    assert [len(line.split()) for line in lines] == [25] * 9 and len(list(tmp_path.glob("*.drawn.jpg"))) == 9
    first = json.loads((tmp_path / "predictions.json").read_text())[0]
    assert first["labels"] == Classifier.load(classifier)(first["file"]).labels[:5]
    with pytest.raises(SystemExit, match="2"):
        call(predict, "--model", run[0], scenes / "val", "--out", tmp_path)
    assert "Add --classifier" in capsys.readouterr().err


def test_predict_uses_every_classifier(run, scenes, classifier, tmp_path):
    other, classes = tmp_path / "other.safetensors", list(Classifier.load(classifier).classes)
    Model("resnet18", {"width": 0.25}, classes, Framing(32), Normalise(IMAGENET_MEAN, IMAGENET_STD)).save(other)
    image = read_split(scenes).files[0]
    call(predict, "--model", run[0], "--classifier", classifier, "--classifier", other, image, "--out", tmp_path / "o")
    (found,) = json.loads((tmp_path / "o/predictions.json").read_text())
    np.testing.assert_allclose(found["scores"], Classifier.load([classifier, other])(image).scores[:5], atol=1e-3)
    assert not np.allclose(found["scores"], Classifier.load(other)(image).scores[:5], atol=1e-3)


@pytest.mark.parametrize("option, message", [("--crops=10", "Add --classifier"), ("--refine", "takes no --refine")])
def test_options_for_other_models_are_explained(run, scenes, tmp_path, capsys, option, message):
    with pytest.raises(SystemExit, match="2"):
        call(evaluate, "--model", run[0], "--data", scenes, option, "--out", tmp_path)
    assert message in capsys.readouterr().err


def test_a_run_stopped_in_each_stage_ends_with_the_same_weights(run, scenes, tmp_path, monkeypatch):
    options = TINY | {"data": scenes, "steps": 8, "rpn_share": 0.5, "batch_size": 2, "val_images": 1}
    options["weights"] = str(run[0])
    localization.train(TrainConfig(**options, out=tmp_path / "whole"))
    calls, load = [], ExampleLoader.__call__

    def interrupted(self, *draw):
        calls.append(self.proposals is None)
        if len(calls) in (2, 6):
            signal.raise_signal(signal.SIGINT)
        return load(self, *draw)

    monkeypatch.setattr(ExampleLoader, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        localization.train(TrainConfig(**options, out=tmp_path / "parts"))
    with pytest.raises(SystemExit, match="130"):
        call(train_loc, "--out", tmp_path / "parts", "--resume")
    call(train_loc, "--out", tmp_path / "parts", "--resume")
    whole, parts = (read_weights(tmp_path / name).tensors for name in ("whole", "parts"))
    assert calls == [True] * 4 + [False] * 4
    assert whole.keys() == parts.keys() and all(whole[key].equal(parts[key]) for key in whole)


def test_a_share_of_one_trains_only_the_rpn(scenes, tmp_path):
    trained = localization.train(TrainConfig(data=scenes, out=tmp_path, **TINY, minutes=0.001, rpn_share=1))
    assert [row.method for row in trained.evaluation.misses] == ["mean box", "RPN", "RPN"]


def test_copies_of_validation_images_are_not_trained_on(scenes, tmp_path, monkeypatch):
    data = shutil.copytree(scenes, tmp_path / "data")
    train, val = read_split(data, "train"), read_split(data, "val")
    shutil.copy(val.files[1], train.files[0])  # one that the validation's sample leaves out
    seen, load = set(), ExampleLoader.__call__
    monkeypatch.setattr(ExampleLoader, "__call__", lambda self, *it: seen.update(self.split.files) or load(self, *it))
    localization.train(TrainConfig(data=data, out=tmp_path / "run", **TINY, steps=1, rpn_share=1, val_images=1))
    assert seen == set(train.files[1:])


def test_only_images_that_were_held_out_are_scored_when_the_data_changes(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data", ignore=shutil.ignore_patterns("*val*"))
    out = tmp_path / "run"
    localization.train(TrainConfig(data=data, out=out, **TINY, steps=1, rpn_share=1, val_images=1))
    held = json.loads((out / "holdout.json").read_text())["files"]
    (file,) = data.rglob("*.json")
    coco = json.loads(file.read_text())
    coco["images"] = coco["images"][:60]
    kept = {image["id"] for image in coco["images"]}
    coco["annotations"] = [it for it in coco["annotations"] if it["image_id"] in kept]
    file.write_text(json.dumps(coco))
    scored = localization.evaluate(out, data, dense=False).truth.files
    assert set(scored) == set(held) & set(read_split(data, "train").files) != set(held)


def test_training_on_keeps_both_networks_and_never_ends_worse(run, scenes, tmp_path):
    out, before = run
    options = {"data": scenes, "val_split": "train-holdout", "weights": str(out), "device": "cpu"}
    trained = localization.train(TrainConfig(out=tmp_path, steps=4, lr=0.05, warmup=0, **options))
    errors = [line["val_oracle_error"] for line in trained.history if "val_oracle_error" in line]
    assert errors[0] == pytest.approx(before.evaluation.summary["oracle_error"], abs=0.03)  # its BN is now frozen
    assert errors[-1] == errors[0] < max(errors) - 0.1
    assert localization.evaluate(tmp_path, scenes).summary["oracle_error"] == errors[-1]
