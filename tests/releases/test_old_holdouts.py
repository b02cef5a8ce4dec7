"""The names and digests here are those that 0.3.0 gives for the same data."""

import shutil
from pathlib import Path

import pytest

import classification
from classification.data import DataSet
from detection.data.training_splits import unseen_split
from resight.data.splits import Validated
from resight.errors import UserError

FOLDER = Path(__file__).parent
CLASSES = FOLDER / "data/classes/train"
HELD = [f"{name}/1.png" for name in ("cross", "disc", "square", "star", "triangle")]


def test_an_old_detector_is_scored_on_what_it_held_out_until_that_changes(tmp_path):
    data = shutil.copytree(FOLDER / "data/boxes", tmp_path / "boxes", ignore=shutil.ignore_patterns("*val*"))
    validated = Validated("train-holdout", "fe1ce64eece667998b234a38a31b8d95bba66f0a")
    for split in None, "train-holdout":
        assert unseen_split(data, [validated], split=split).files.tolist() == [str(data / "train/train_1.jpg")]
    (data / "train/train_1.jpg").unlink()
    with pytest.raises(UserError, match="may have been trained on"):
        unseen_split(data, [validated])


def test_an_old_classifier_is_scored_on_what_it_held_out():
    described = {
        "train_split": "all",
        "val_split": "held-out",
        "val_digest": "8d8b8d6b514700f7b08316ad48e18b74aecbcbe4",
    }
    assert DataSet(CLASSES).unseen([described]).files.tolist() == HELD


def test_an_old_run_resumes_on_what_it_held_out_and_later_rounds_keep_that(tmp_path):
    assert DataSet(CLASSES).for_scoring().files.tolist() != HELD
    old = FOLDER / "0.3.0/classifier/config.yaml"
    lines = [
        line for line in old.read_text().splitlines() if not line.startswith(("data:", "train_split", "val_split"))
    ]
    (tmp_path / "config.yaml").write_text("\n".join([f"data: {CLASSES}", *lines]))
    resumed = classification.train(classification.TrainConfig(data=CLASSES, out=tmp_path, resume=True))
    later = classification.TrainConfig(
        data=CLASSES, out=tmp_path / "later", weights=str(tmp_path), steps=1, device="cpu"
    )
    assert resumed.evaluation.files.tolist() == HELD
    assert set(classification.train(later).evaluation.files) == set(HELD)
