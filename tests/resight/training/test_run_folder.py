"""A run keeps its folder to itself, writes over nothing else, and resumes only on the data that it began with."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
from PIL import Image
from resight_tools import train_cls

import classification
import detection
from detection import localization
from resight.errors import UserError
from resight.training import Fingerprint

RELEASES = Path(__file__).parents[2] / "releases"
SMALL = {"backbone": "resnet8", "backbone_options": {"width": 0.25}, "weights": "none", "batch_size": 2, "steps": 4}
BOXES = {"size": 64, "proposals": 8, "rpn_width": 16}
TASKS = {
    classification: ("classes", SMALL),
    detection: ("boxes", SMALL | BOXES | {"fpn_width": 16, "head_width": 16}),
    localization: ("boxes", SMALL | BOXES | {"region_size": 32, "pyramid": (8, 16), "anchor_sizes": (16, 32)}),
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def begun(package, folder):
    """The data and the folder of a run that a callback has stopped after a step."""
    name, options = TASKS[package]
    data = shutil.copytree(RELEASES / "data" / name, folder / "data")
    config = package.TrainConfig(data=data, out=folder / "run", device="cpu", **options)
    assert package.train(config, callbacks=[lambda event: event.stop()]).history[-1]["step"] == 1
    return data, config.out


def resume(package, data, out):
    return package.train(package.TrainConfig(data=data, out=out, resume=True))


def rename_a_class(data):
    for path in data.glob("annotations/*.json"):
        path.write_text(path.read_text().replace('"disc"', '"zero"'))
    for folder in list(data.glob("*/disc")):
        folder.rename(folder.with_name("zero"))


@pytest.mark.parametrize("package", TASKS, ids=lambda package: package.__name__)
def test_changed_data_is_refused_and_moved_data_resumes(package, tmp_path):
    data, out = begun(package, tmp_path)
    saved = contents(out)
    renamed, swapped = (shutil.copytree(data, tmp_path / name) for name in ("renamed", "swapped"))
    rename_a_class(renamed)
    with pytest.raises(UserError, match=r"1 class removed \(disc\); 1 class added \(zero\).* --weights .*model"):
        resume(package, renamed, out)
    first, *_, last = sorted(path for path in (swapped / "train").rglob("*") if path.is_file())
    shutil.copy(last, first)
    with pytest.raises(UserError, match=rf"In the training split: 1 image replaced \({first.name}\)\. Undo"):
        resume(package, swapped, out)
    assert contents(out) == saved
    assert resume(package, data.rename(tmp_path / "moved"), out).history[-1]["step"] == 4


def test_a_moved_box_is_a_change(tmp_path):
    data, out = begun(detection, tmp_path)
    path = data / "annotations/instances_val.json"
    coco = json.loads(path.read_text())
    coco["annotations"][0]["bbox"][2] -= 1
    path.write_text(json.dumps(coco))
    with pytest.raises(UserError, match=r"began\. In the validation split: 1 image relabelled \(val_1.jpg\)"):
        resume(detection, data, out)


def test_the_command_asks_where_moved_data_is(tmp_path, capsys):
    data, out = begun(classification, tmp_path)
    data.rename(tmp_path / "moved")
    with pytest.raises(SystemExit, match="2"):
        train_cls.main(["--out", str(out), "--resume"])
    assert "Give its new place as --data" in capsys.readouterr().err


def test_a_run_without_fingerprints_still_knows_its_classes(tmp_path):
    data = shutil.copytree(RELEASES / "data/classes", tmp_path / "data")
    rename_a_class(data)
    with pytest.raises(UserError, match=r"1 class removed \(disc\)"):
        resume(classification, data, shutil.copytree(RELEASES / "0.3.0/classifier", tmp_path / "run"))


def test_each_kind_of_change_is_named():
    before = Fingerprint([b"x", b"y"], [(name, number, 0) for number, name in enumerate([b"a", b"b", b"c", b"d"])])
    now = before._replace(images=[(b"z", 0, 0), (b"b", 7, 0), (b"c", 2, 1), (b"e", 8, 0), (b"f", 9, 0)])
    assert now.changes(before) == [
        "1 image renamed (a to z)",
        "1 image replaced (b)",
        "1 image relabelled (c)",
        "1 image removed (d)",
        "2 images added (e, f)",
    ]
    assert before._replace(images=before.images[::-1]).changes(before) == ["the images are listed in another order"]
    assert before._replace(classes=[b"y", b"x"]).changes(before) == ["the classes are in another order"]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif"])
def test_an_edit_in_the_middle_of_an_image_changes_its_fingerprint(tmp_path, suffix):

    path, pixels = tmp_path / f"a{suffix}", np.random.default_rng(0).integers(256, size=(300, 300, 3), dtype=np.uint8)
    prints = []
    for _ in range(2):
        Image.fromarray(pixels).save(path)
        prints.append(Fingerprint.of([], [str(path)], np.array))
        pixels[150:154, 150:154] ^= 128
    assert prints[1].changes(prints[0]) == [f"1 image replaced (a{suffix})"]


@pytest.mark.parametrize("resuming", [False, True])
def test_a_second_training_in_one_folder_is_refused(train, resuming):
    refusals = []

    def intrude(event):
        with pytest.raises(UserError, match="another process is training here") as refusal:
            train(steps=2, resume=resuming)
        refusals.append(refusal)

    assert train(steps=2, callbacks=[intrude]).history[-1]["step"] == 2 and len(refusals) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only there")
def test_a_killed_run_blocks_nothing_even_while_its_workers_live(train, tmp_path):
    script = (
        "import os, sys, pathlib; from resight.training.locking import locked\n"
        "with locked(pathlib.Path(sys.argv[1])):\n"
        "    if not os.fork(): print(flush=True)\n"
        "    os.read(0, 1); os._exit(0)"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "run"], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(UserError, match="another process"):
            train(steps=1)
        os.kill(holder.pid, signal.SIGKILL)
        holder.wait()
        assert train(steps=1).history[-1]["step"] == 1


def test_a_file_system_without_locks_can_still_be_trained_on(train, monkeypatch, caplog):
    def refuse(_lock):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    assert train(steps=1).history and "cannot be locked" in caplog.text


@pytest.mark.parametrize("resuming", [False, True])
@pytest.mark.parametrize("name", ["config.yaml", "report.html", "metrics.jsonl", "resume.pt", "rpn.safetensors"])
def test_a_users_own_file_is_never_written_over(train, tmp_path, name, resuming):
    (tmp_path / name).write_text("lr: 0.1\n")
    with pytest.raises(UserError, match=f"holds {name}, which training would write over"):
        train(".", steps=1, resume=resuming)
    assert contents(tmp_path) == {tmp_path / name: b"lr: 0.1\n"}


def test_out_is_neither_the_data_nor_a_file_and_a_failure_leaves_nothing(tmp_path):
    data = shutil.copytree(RELEASES / "data/classes", tmp_path / "data")
    before = sorted(tmp_path.rglob("*"))
    for options, complaint in [
        ({"out": data}, "is the data set"),
        ({"out": data / "val/disc/0.png"}, "cannot be made a folder"),
        ({"out": tmp_path / "runs/new", "val_split": "absent"}, "no split 'absent'"),
    ]:
        with pytest.raises(UserError, match=complaint):
            classification.train(classification.TrainConfig(data=data, **options))
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "package, options, complaint",
    [
        (detection, {"warmup_until_error": 0.8}, "--warmup-until-error has no effect with a run of detection"),
        (localization, {"warmup_until_error": 0.8}, "--warmup-until-error has no effect"),
        (detection, {"arch": "c4"}, "--fpn-width has no effect with --arch c4. It needs --arch fpn"),
        (localization, {"nesterov": True}, "--nesterov has no effect with --optimizer adamw"),
        (classification, {"milestones": (0.3,)}, "--milestones has no effect with --schedule linear"),
        (classification, {"min_area": 0.5}, "--min-area has no effect with --crop shift"),
        (classification, {"auxiliary_weight": 0.3}, "resnet8 has no auxiliary classifier"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(package, options, complaint, tmp_path):
    name, small = TASKS[package]
    with pytest.raises(UserError, match=complaint):
        package.train(package.TrainConfig(data=RELEASES / "data" / name, out=tmp_path, **small | options))
