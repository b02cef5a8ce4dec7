"""Label a few, train, pre-label, correct, train on."""

import json
import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
from resight_tools import predict
from resight_tools.scenes import write_coco

import detection
from detection.data import read_split, read_training
from detection.data.converting import pictured
from detection.data.export import Part
from detection.data.formats import FORMATS
from detection.data.prelabels import uncorrected
from detection.data.writing import write_data_set
from resight.data.holdout import Precedent
from resight.data.images import read_image, write_image
from resight.errors import UserError
from resight.prediction.choosing import uncertainty_of_detections, write_label_next


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """Images that no model has seen, with their true labels."""
    root = tmp_path_factory.mktemp("fresh")
    write_coco(root, "train", 20, np.random.default_rng(5), size=(96, 128), count=3, radii=(14, 26))
    return read_split(root, "train")


@pytest.fixture
def run(trained_detector, tmp_path):
    """A copy, since pre-labelling leaves a record in it."""
    return shutil.copytree(trained_detector[0], tmp_path / "run")


def prelabel(run, sources, out, format, *flags):
    predict.main([*map(str, sources), "--model", str(run), "--out", str(out), "--format", format, *flags])
    return read_split(out, "train" if format == "yolo" else "all")


def exported(out, format, **splits):
    """As a labelling tool hands them back: somewhere else, renamed, and with no trace of the model."""
    parts = [
        Part(name, [(file, it._replace(name=f"0a1b2c3d-{it.name}", is_prelabelled=False)) for file, it in images])
        for name, images in splits.items()
    ]
    write_data_set(out, format, ["disc", "triangle", "square", "star", "cross"], range(1, 6), parts)
    return out


@pytest.mark.parametrize("format", [name for name, format in FORMATS.items() if format.writer])
def test_predictions_read_back_as_a_data_set_of_prelabels(run, fresh, tmp_path, format):
    split = prelabel(run, fresh.files[:4], tmp_path / "out", format, *["--draw"] * (format == "cvat"))
    assert (len(split), split.format, split.problems) == (4, format, ())
    for index, found in enumerate(detection.Detector.load(run)(fresh.files[:4].tolist())):
        rows = split.rows(index)
        np.testing.assert_allclose(split.boxes[rows], found.boxes, rtol=0, atol=0.5 if format == "voc" else 0.002)
        assert [split.classes[label] for label in split.labels[rows]] == found.labels
    assert len(split.boxes) > 3 and uncorrected(split).all()
    with pytest.raises(UserError, match="pre-labels that nobody has corrected"):
        read_training([tmp_path / "out"])
    detection.convert(tmp_path / "out", "coco", tmp_path / "converted")
    assert uncorrected(read_split(tmp_path / "converted", "train" if format == "yolo" else "all")).all()


def test_the_whole_loop(run, fresh, scenes, tmp_path):
    drawn = prelabel(run, [fresh.files[0].rpartition("/")[0]], tmp_path / "out", "coco")
    assert len(set((tmp_path / "out/label_next.txt").read_text().splitlines()) & set(fresh.files)) > 15
    training, validation = read_training([scenes, tmp_path / "out"])
    assert len(training) == 140 and len(validation) == 9

    truth = {image.name: (file, image) for file, image in pictured(fresh)}
    images = [truth[it.name] if number % 2 else (file, it) for number, (file, it) in enumerate(pictured(drawn))]
    untouched = {f"0a1b2c3d-{image.name}" for _, image in images[::2]}
    for format in "cvat", "voc":
        back = read_split(exported(tmp_path / format, format, all=images), "all")
        assert not uncorrected(back).any()
        marked = {file.rpartition("/")[2] for file in back.files[uncorrected(back, run)]}
        # In whole pixels, a true box can pass for a good guess. Its image is then only trained on.
        assert untouched <= marked and len(marked) <= (10 if format == "cvat" else 14)
    assert uncorrected(replace(drawn, boxes=(drawn.boxes - [1, 1, 0, 0]).round(2))).all()
    assert uncorrected(replace(drawn, boxes=drawn.boxes.astype(int) - [1, 1, 0, 0])).all()
    assert uncorrected(replace(drawn, boxes=drawn.boxes * 2, sizes=drawn.sizes * 2)).all()

    def names(split):
        return {file.rpartition("/")[2] for file in split.files}

    assert names(read_training([tmp_path / "cvat"])[1]) & untouched  # which only the record prevents
    divided = exported(tmp_path / "divided", "yolo", train=images[:10], val=images[10:])
    validation = read_training([divided], precedent=Precedent(run=run))[1]
    assert len(validation) == 5 and not names(validation) & untouched

    config = detection.TrainConfig(data=tmp_path / "cvat", weights=str(run), out=tmp_path / "on", steps=3, batch_size=2)
    trained = detection.train(config)
    assert len(trained.evaluation.truth) and not names(trained.evaluation.truth) & untouched
    assert uncorrected(read_split(tmp_path / "cvat", "all"), tmp_path / "on").sum() == 10  # for a third round
    assert trained.evaluation.summary["AP"] >= trained.history[0]["val_AP"] > 0


def test_corrections_are_never_replaced_and_a_stopped_job_resumes(run, fresh, tmp_path, monkeypatch):
    arguments = run, fresh.files[:5], tmp_path / "out", "yolo"

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("detection.data.formats.yolo._line", interrupt)
        prelabel(*arguments)
    assert not (tmp_path / "out/images").exists()
    with monkeypatch.context() as patch:
        patch.setattr(detection.Detector, "predict", interrupt)
        assert len(prelabel(*arguments, "--resume")) == 5
    label = next((tmp_path / "out/labels/all").iterdir())
    label.write_text("1 0.5 0.5 0.9 0.9\n")
    with pytest.raises(SystemExit, match="2"):
        prelabel(*arguments)
    assert uncorrected(prelabel(*arguments, "--resume")).sum() == 4 and label.read_text() == "1 0.5 0.5 0.9 0.9\n"


def test_a_videos_frames_become_images(run, fresh, tmp_path):
    with av.open(tmp_path / "clip.mp4", "w") as video:
        stream = video.add_stream("libx264", 5, width=128, height=96)
        for file in *fresh.files[:3], None:
            video.mux(stream.encode(file and av.VideoFrame.from_ndarray(read_image(file), "rgb24")))
    (tmp_path / "broken.jpg").write_bytes(b"no image")
    split = prelabel(run, [tmp_path / "clip.mp4", tmp_path / "broken.jpg"], tmp_path / "out", "labelme")
    records = json.loads((tmp_path / "out/predictions.json").read_text())
    assert np.diff(split.starts).tolist() == [len(record["boxes"]) for record in records[:3]]
    for frame, original in zip(split.files, fresh.files[:3], strict=True):
        assert np.abs(read_image(frame).astype(int) - read_image(original)).mean() < 15
    listed = (tmp_path / "out/label_next.txt").read_text().split()
    assert sorted(listed) == [f"{tmp_path}/clip.mp4#{number}" for number in range(3)]


def test_the_uncertain_images_come_first_and_only_one_of_near_duplicates(fresh, tmp_path):
    write_image(tmp_path / "copy.jpg", (0.9 * read_image(fresh.files[2])).astype(np.uint8))
    scores = [[0.99, 0.98], [], [0.45, 0.35], [0.7], [0.99] * 50, [0.02], [0.5, 0.3]]
    records = [
        {"file": str(file), "uncertainty": uncertainty_of_detections(np.array(own), 0.4)}
        for file, own in zip([*fresh.files[:6], tmp_path / "copy.jpg"], scores, strict=True)
    ]
    write_label_next(2, tmp_path, [*records, {"file": "gone.jpg", "error": "unreadable"}])
    assert (tmp_path / "label_next.txt").read_text().splitlines() == fresh.files[[2, 3]].tolist()
