import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from resight_tools.check_data import main

from benchmarks.bad_labels import named_as, spoil_boxes
from detection.data import read_split

RELEASE, DATA = (Path(__file__).parents[1] / "releases" / name for name in ("0.3.0", "data"))


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("resight"), "handlers", [])

    def run(data, model):
        page, listed = tmp_path / "check.html", tmp_path / "check.json"
        main([*map(str, ["--data", data, "--model", model, "--out", page, "--json", listed, "--device", "cpu"])])
        return json.loads(listed.read_text())["suspects"], page.read_text()

    return run


def test_spoilt_boxes_come_first_and_an_unreadable_image_stops_nothing(check, trained_detector, scenes, tmp_path):
    split = read_split(scenes, "train").subset(range(60))
    spoilt = spoil_boxes(split, tmp_path / "data/train", 0.12, np.random.default_rng(0))
    next(
        file for file in sorted((tmp_path / "data/train").glob("*.jpg")) if str(file) not in [it.file for it in spoilt]
    ).write_text("cut")
    suspects, page = check(tmp_path / "data", trained_detector[0])
    scores, found = (
        [it["score"] for it in suspects],
        [it for it in spoilt if it.kind in named_as(it, suspects[: 2 * len(spoilt)])],
    )
    assert scores == sorted(scores, reverse=True)
    assert len(found) >= 0.7 * len(spoilt) and len({it.kind for it in found}) == 3
    assert "Suspect labels" in page and page.count("mark dashed pinned") == len(suspects)


@pytest.mark.parametrize(("kind", "data"), [("fpn", "boxes"), ("classifier", "classes")])
def test_an_onnx_file_suspects_what_its_model_file_does(check, kind, data):
    own, exported = (check(DATA / data, RELEASE / kind / f"model.{suffix}")[0] for suffix in ("safetensors", "onnx"))
    assert own and [(it["file"], it["kind"]) for it in own] == [(it["file"], it["kind"]) for it in exported]
    assert [it["score"] for it in own] == pytest.approx([it["score"] for it in exported], abs=1e-3)


def test_a_class_that_the_classifier_lacks_is_left_unchecked(check, tmp_path, capsys):
    data = shutil.copytree(DATA / "classes/train", tmp_path / "data")
    (data / "disc").rename(data / "moon")
    suspects, _ = check(data, RELEASE / "classifier")
    assert suspects and all(it["label"] != "moon" for it in suspects) and "among 8 labels" in capsys.readouterr().out


@pytest.mark.parametrize(("data", "model"), [("boxes", "classifier"), ("classes", "fpn"), ("boxes", "localizer")])
def test_a_model_of_another_task_is_refused(check, capsys, data, model):
    with pytest.raises(SystemExit, match="2"):
        check(DATA / data, RELEASE / model)
    assert "Give a --model that was trained on such data" in capsys.readouterr().err
