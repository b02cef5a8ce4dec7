import json
import shutil
from pathlib import Path

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from resight_tools import check_data, compare, demo, evaluate, export, predict, responses

import detection
from detection.config import OutputOptions
from detection.model.files import save_detector
from resight.errors import UserError
from resight.files import write_text
from resight.outputs import protected

RELEASES = Path(__file__).parents[1] / "releases"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refused(capsys):
    def refused(tool, *arguments):
        with pytest.raises(SystemExit, match="2"):
            tool.main([str(argument) for argument in arguments])
        return capsys.readouterr().err

    return refused


@pytest.fixture
def model(make_network, tmp_path):
    """Untrained, but with the classes of the scenes and a limit of its own."""

    def model(data, **output):
        classes = detection.data.read_split(data).classes
        network = make_network("fpn", classes=classes, class_ids=tuple(range(len(classes))))
        save_detector(tmp_path / "m.safetensors", network, OutputOptions(size=96, min_score=0.01, **output))
        return tmp_path / "m.safetensors"

    return model


def summary(*arguments):
    evaluate.main([*map(str, arguments), "--json", "scores.json"])
    return json.loads(Path("scores.json").read_text())["summary"]


def test_an_earlier_result_is_kept_and_a_changed_one_is_refused(tmp_path):
    path = tmp_path / "scores.json"
    for text in "first", "second", "second", "third":
        with protected([path]):
            write_text(path, text)
    assert path.read_text() == "third"
    assert sorted(file.read_text() for file in tmp_path.glob(".resight/*/scores.json")) == ["first", "second"]
    with pytest.raises(UserError, match="is an input"), protected([path], [path]):
        pass
    path.write_text("corrected")
    with pytest.raises(UserError, match="did not write it"), protected([]):
        write_text(path, "unplanned")
    assert path.read_text() == "corrected"


@pytest.mark.parametrize(
    "tool, name, arguments",
    [
        (evaluate, "results.json", "--model MODEL --data DATA --out ."),
        (evaluate, "report.html", "--model MODEL --data DATA --out ."),
        (evaluate, "mine.json", "--model MODEL --data DATA --json mine.json"),
        (predict, "predictions.json", "--model MODEL DATA --out ."),
        (check_data, "mine.json", "--data DATA --json mine.json"),
        (check_data, "index.html", "--data DATA --out index.html"),
        (export, "mine.onnx", "--model MODEL --out mine.onnx"),
        (compare, "photo.png", "run --out photo.png"),
        (responses, "photo.png", "--model MODEL --data DATA --out photo.png"),
        (demo, "notes", "--out notes"),
    ],
)
def test_no_command_replaces_a_file_that_is_not_its_own(tool, name, arguments, model, scenes, refused, tmp_path):
    (tmp_path / name).write_text(mine := '{"summary": 1, "problems": 2}')
    words = {"MODEL": model(scenes), "DATA": scenes}
    assert name in refused(tool, *(words.get(word, word) for word in arguments.split()))
    assert (tmp_path / name).read_text() == mine


def test_nor_does_the_python_call(model, scenes, tmp_path):
    (tmp_path / "results.json").write_text(mine := '[{"image_id":1}]')
    with pytest.raises(UserError, match="results.json: exists"):
        detection.evaluate(model(scenes), scenes, results=tmp_path)
    assert (tmp_path / "results.json").read_text() == mine


def test_results_without_records_as_earlier_releases_left_them_are_kept_and_replaced(tmp_path):
    run, data = RELEASES / "0.3.0/fpn", RELEASES / "data/boxes"
    summary("--model", run, "--data", data, "--out", ".")
    check_data.main(["--data", str(data), "--json", "check.json", "--out", "check.html"])
    shutil.copy(run / "model.onnx", ".")
    Path("predictions.json").write_text(json.dumps([{"file": "a.jpg", "boxes": []}]))
    for name in "a.drawn.jpg", "submission.csv":
        Path(name).write_text(name)
    for other in *tmp_path.rglob(".resight"), tmp_path / "truth.coco":
        shutil.rmtree(other) if other.is_dir() else other.unlink()
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.stat().st_size}
    for path in sorted(before, key=lambda path: path.parent == tmp_path):
        with protected([path]):
            write_text(path, "new")
    assert len(before) > 9
    assert all(next(path.parent.glob(f".resight/*/{path.name}")).read_bytes() == it for path, it in before.items())


def test_results_for_a_held_out_part_score_the_same_here_and_in_pycocotools(trained_detector, scenes, tmp_path):
    data = shutil.copytree(scenes / "train", tmp_path / "set/train").parent
    shutil.copy(scenes / "annotations/instances_train.json", data)
    first = summary("--model", trained_detector[0], "--data", data, "--split", "train-holdout", "--out", data / "ev")
    alone = shutil.copy(data / "ev/results.json", "alone.json")
    assert first["AP"] > 0.1
    for results in data / "ev/results.json", data / "ev/voc", alone:
        assert summary("--predictions", results, "--data", data) == pytest.approx(first)
    assert summary("--predictions", alone, "--data", data, "--split", "train")["AP"] < first["AP"] / 2
    truth = COCO(data / "ev/truth.coco")
    reference = COCOeval(truth, truth.loadRes(alone), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert reference.stats[0] == pytest.approx(first["AP"])


def test_a_models_own_limit_stays_and_is_read_back(model, scenes):
    evaluation = detection.evaluate(model(scenes, max_detections=170, nms=0.95), scenes, results="ev", threshold=0.25)
    assert evaluation.scores.max_detections == 170 and (evaluation.predictions.images == 0).sum() > 100
    assert evaluation.threshold == 0.25
    assert detection.evaluate(None, scenes, predictions="ev/results.json").scores.max_detections == 170


@pytest.mark.parametrize(
    "options",
    [
        "--refine-nms 0.2",
        "--refine-above 0",
        "--scales 1 2",
        "--scale-merge mean",
        "--tile-overlap 0.3",
        "--tile-overlap 0.3 --ablate",
        "--max-size 300 --tile 64",
        "--nms 0.4 --refine",
        "--scorer pycocotools --metric voc07",
        "--prediction-class-offset 1",
        "--short-sides 64",
        "--crops 10",
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, model, scenes, refused):
    assert options.split()[0] in refused(evaluate, "--model", model(scenes), "--data", scenes, *options.split())


@pytest.mark.parametrize("tool", [evaluate, predict, export])
def test_help_gives_no_default_where_the_models_applies(tool, capsys):
    with pytest.raises(SystemExit):
        tool.main(["--help-all"])
    text = " ".join(capsys.readouterr().out.split())
    assert "(default: the model's)" in text and not any(f"(default: {n})" in text for n in (600, 300, 6000, 64, 100))


def test_a_runs_own_data_is_read_as_it_was_in_training_and_other_data_as_stated(tiny_options, tmp_path):
    data = shutil.copytree(RELEASES / "data/boxes", tmp_path / "data")
    for path in data.glob("annotations/*.json"):
        path.write_text(path.read_text().replace('"iscrowd": 0', '"iscrowd": 1'))
    trained = detection.train(detection.TrainConfig(data=data, out="run", crowd=False, steps=1, **tiny_options))
    assert trained.evaluation.summary["AP"] is not None
    assert summary("--model", "run", "--data", "data")["AP"] is not None
    assert not detection.evaluate("run", "data").truth.ignored.any()
    assert detection.evaluate("run", "data", crowd=True).truth.ignored.all()
    assert detection.evaluate("run", shutil.copytree(data, "other")).truth.ignored.all()
