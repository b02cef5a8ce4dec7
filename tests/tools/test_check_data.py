import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from resight_tools.check_data import main
from torchvision.ops import box_iou

from detection.checking import anchor_ious
from detection.config import TrainConfig
from detection.data import read_split
from resight.data.images import write_image


@pytest.fixture(autouse=True)
def leave_logging_and_temporary_files_as_found(monkeypatch, tmp_path):
    monkeypatch.setattr(logging.getLogger("resight"), "handlers", [])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def check(tmp_path):
    def run(*flags, data=tmp_path / "data"):
        main(["--data", str(data), "--json", str(tmp_path / "out.json"), "--out", str(tmp_path / "out.html"), *flags])
        result = json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))
        faults = {Path(problem["file"]).name: problem["message"] for problem in result["problems"]}
        assert len(faults) == len(result["problems"])
        return result, faults, (tmp_path / "out.html").read_text(encoding="utf-8")

    return run


def image(path, seed, size=(60, 80)):
    write_image(path, np.random.default_rng(seed).integers(256, size=(*size, 3), dtype=np.uint8))


def voc(path, seed, boxes=((11, 11, 40, 50),), size=(60, 80)):
    image(path, seed, size)
    objects = "".join(
        "<object><name>&lt;猫&gt;</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        "</object>".format(*box)
        for box in boxes
    )
    text = f"<annotation><size><width>80</width><height>60</height></size>{objects}</annotation>"
    path.with_suffix(".xml").write_text(text, encoding="utf-8")


def test_every_fault_of_a_detection_set_is_named(tmp_path, check, capsys):
    train, val = tmp_path / "data/train", tmp_path / "data/val"
    voc(train / "good.png", 0)
    voc(train / "cut.jpg", 1)
    (train / "cut.jpg").write_bytes((train / "cut.jpg").read_bytes()[:2000])
    voc(train / "resized.png", 2, size=(30, 40))
    voc(train / "dot.png", 3, boxes=[(5, 5, 5, 5), (11, 11, 40, 50)])
    voc(val / "copy.bmp", 0)
    voc(val / "empty.png", 4, boxes=[])
    result, faults, page = check()
    assert (result["images"], result["classes"], result["splits"]) == (6, {"<猫>": 5}, {"train": 4, "val": 2})
    causes = {"cut.jpg": "truncated", "resized.png": "40×30", "dot.xml": "no size", "copy.bmp": "good.png"}
    assert faults.keys() == causes.keys() and all(cause in faults[file] for file, cause in causes.items())
    printed = capsys.readouterr().out
    assert all(file in printed and file in page for file in causes)
    assert "<猫>" not in page and "Best IoU with an anchor" in page and page.count("data:image/jpeg") == 12
    result, faults, _ = check("--split", "val")
    assert (result["images"], result["classes"], faults) == (2, {"<猫>": 1}, {})


def test_overlapping_lists_count_once_and_only_a_leak_is_a_fault(tmp_path, check):
    for seed, name in enumerate("abc"):
        voc(tmp_path / f"data/JPEGImages/{name}.jpg", seed)
    (lists := tmp_path / "data/ImageSets/Main").mkdir(parents=True)
    for name, members in {"train": "a", "val": "b", "trainval": "ab", "test": "ac"}.items():
        (lists / f"{name}.txt").write_text("\n".join(members))
    result, faults, _ = check()
    assert (result["images"], result["classes"], list(faults)) == (3, {"<猫>": 3}, ["a.jpg"])
    assert "'test'" in faults["a.jpg"]


def test_broken_xml_files_do_not_hide_other_faults(tmp_path, check):
    voc(tmp_path / "data/train/a.png", 0, size=(30, 40))
    voc(tmp_path / "data/train/b.png", 1)
    voc(tmp_path / "data/train/c.png", 2, boxes=[("x", 1, 5, 5)])
    voc(tmp_path / "data/val/d.png", 3)
    (tmp_path / "data/val/d.xml").write_text("<annotation><object>")
    result, faults, _ = check()
    assert result["images"] == 2 and {"a.png", "c.xml", "d.xml"} <= faults.keys()


def test_each_bad_yolo_label_file_is_named(tmp_path, check):
    labels = {"a": "0 .5 .5 .2 .2", "b": "7 .5 .5 .2 .2", "c": "0 40 30 10 10"}
    for seed, (name, line) in enumerate(labels.items()):
        image(tmp_path / f"data/{name}.png", seed)
        (tmp_path / f"data/{name}.txt").write_text(line)
    (tmp_path / "data/classes.txt").write_text("cell")
    result, faults, _ = check()
    assert result["classes"] == {"cell": 1} and faults.keys() == {"b.txt", "c.txt"}
    assert faults["b.txt"].startswith("line 1: class 7")


def test_every_fault_of_class_folders_is_named(tmp_path, check):
    names = ["train/cat/a", "train/cat/b", "train/dog/c", "val/dog/d", "val/fox/e", "val/stray"]
    for seed, name in enumerate(names):
        image(tmp_path / f"data/{name}.png", seed)
    image(tmp_path / "data/val/cat/copy.png", 0)
    (tmp_path / "data/train/dog/empty.jpg").touch()
    (tmp_path / "data/README.txt").write_text("Pets.")
    result, faults, page = check()
    assert (result["images"], result["classes"]) == (7, {"cat": 3, "dog": 3, "fox": 1})
    assert faults.keys() == {"copy.png", "empty.jpg", "stray.png", "data"} and "fox" in faults["data"]
    assert page.count("data:image/jpeg") == 24


def test_nothing_of_the_users_is_overwritten(tmp_path, monkeypatch):
    voc(tmp_path / "data/a.png", 0)
    (tmp_path / "data/labels.json").write_text("{}")
    monkeypatch.chdir(tmp_path / "data")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    main(["--data", "."])
    for flags in (["--json", "labels.json"], ["--out", "a.xml"], ["--split", "nothing"]):
        with pytest.raises(SystemExit, match="2"):
            main(["--data", ".", *flags])
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert len(list(tmp_path.glob("resight-*/check.html"))) == 1


def test_anchor_coverage_equals_torchvisions_iou(tmp_path):
    voc(tmp_path / "a.png", 0, boxes=[(11, 11, 40, 50), (1, 1, 80, 10)])
    config = TrainConfig(data=tmp_path, out=tmp_path, size=120, anchor_sizes=(20, 60), anchor_ratios=(1, 4))
    objects, anchors = torch.tensor([[60, 80], [160, 20]]), torch.tensor([[20, 20], [60, 60], [10, 40], [30, 120]])
    expected = box_iou(*(torch.cat([-shapes, shapes], 1) / 2 for shapes in (objects, anchors))).amax(1)
    assert anchor_ious(read_split(tmp_path, "all"), config) == pytest.approx(expected.numpy())


def test_the_zero_size_boxes_of_bccd(shared_data, check):
    result, faults, _ = check(data=shared_data / "bccd")
    assert result["images"] == 364 and faults.keys() == {"BloodImage_00338.xml", "BloodImage_00343.xml"}


def test_help_needs_no_torch():
    code = "import sys; sys.modules['torch'] = None; from resight_tools.check_data import main; main(['--help'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--split" in done.stdout and not done.stderr


def test_the_account_covers_what_no_split_holds_and_counts_turned_images(tmp_path, check, capsys):
    voc(tmp_path / "data/train/a.png", 0)
    voc(tmp_path / "data/train/resized.png", 1, size=(30, 40))
    voc(tmp_path / "data/loose.png", 2)
    voc(tmp_path / "data/val/turned.jpg", 3)
    image(tmp_path / "data/val/bare.png", 4)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (60, 80)).save(tmp_path / "data/val/turned.jpg", exif=exif)
    account = check()[0]["account"]
    assert (account["images"]["with boxes"], sum(account["images"].values())) == (2, 5)
    assert account["boxes"] == {"used": 2, "left out with their image": 2}
    printed = capsys.readouterr().out
    assert "Boxes: 2 used; 2 left out with their image." in printed and "Images with EXIF rotation: 1" in printed


@pytest.mark.parametrize(
    ("name", "text"),
    [("export.ndjson", '{"objects": [{"bounding_box": {"top": 1}}]}'), ("gt.txt", "monday/a.png\n1\n5 5 20 20 0 0\n")],
)
def test_annotations_in_an_unknown_format_are_not_taken_for_class_folders(tmp_path, check, capsys, name, text):
    for seed, day in enumerate(["monday", "polygon"]):
        image(tmp_path / f"data/{day}/a.png", seed)
    (tmp_path / "data/classes.txt").write_text("monday\npolygon")
    assert check()[0]["classes"] == {"monday": 1, "polygon": 1}
    (tmp_path / "data" / name).write_text(text)
    with pytest.raises(SystemExit, match="2"):
        check()
    assert "cannot read the annotations in" in (error := capsys.readouterr().err) and name in error
