import os
import pickle
import shutil
import unicodedata

import numpy as np
import pytest
from torchvision.datasets import CIFAR10, utils

from classification.classes import imagenet_names, positions
from classification.data import DataSet
from classification.data.cifar import download
from resight.errors import UserError


def named(split):
    return {str(file): split.classes[label] for file, label in zip(split.files, split.labels, strict=True)}


def test_classes_match_by_name_across_splits(tmp_path, write_shapes):
    write_shapes(tmp_path / "train", 2)
    write_shapes(tmp_path / "val", 1, ["ring"])
    train, val = DataSet(tmp_path).for_training()
    assert val.classes == train.classes == ("bar", "disc", "ring")
    assert val.labels.tolist() == [2]


def test_a_class_that_training_lacks_is_named(read_splits, tmp_path, write_shapes):
    write_shapes(tmp_path / "train", 2)
    write_shapes(tmp_path / "val", 1, ["rign"])
    with pytest.raises(UserError, match="rign"):
        DataSet(tmp_path).for_training()
    assert named(read_splits(tmp_path)["val"]) == {"val/rign/0.png": "rign"}


def test_hidden_and_empty_folders_are_no_classes_and_loose_images_are_reported(tmp_path, write_shapes):
    write_shapes(tmp_path, 1, ["bar", "disc", ".ipynb_checkpoints", "__MACOSX", "bar/.cache"])
    (tmp_path / "empty").mkdir()
    shutil.copy(tmp_path / "bar/0.png", tmp_path / "loose.png")
    shutil.copy(tmp_path / "bar/0.png", tmp_path / "disc/MY PHOTO.PNG")
    (tmp_path / "bar/._0.png").write_text("resource fork")
    split = DataSet(tmp_path).read("all")
    assert named(split) == {"bar/0.png": "bar", "disc/0.png": "disc", "disc/MY PHOTO.PNG": "disc"}
    assert [problem.file for problem in split.problems] == [str(tmp_path / "loose.png")]


def test_accents_match_however_they_are_stored_and_any_file_name_reads(tmp_path, write_shapes):
    write_shapes(tmp_path / "train", 1, ["café", "猫"])
    write_shapes(tmp_path / "val", 1, [unicodedata.normalize("NFD", "café")])
    (tmp_path / "train/猫/0.png").rename(tmp_path / "train/猫" / os.fsdecode(b"\xe9.png"))
    train, val = DataSet(tmp_path).for_training()
    assert list(named(val).values()) == ["café"]
    assert train.image(1).shape == (16, 16, 3)


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["train", "valid", "test"], ("train", "valid")),
        (["seg_train", "seg_test"], ("seg_train", "seg_test")),
        (["Training", "Validation"], ("Training", "Validation")),
        (["trainval", "val", "test"], ("trainval", "test")),
        (["train"], ("train", "held-out")),
    ],
)
def test_split_names(tmp_path, write_shapes, folders, expected):
    for folder in folders:
        write_shapes(tmp_path / folder, 2)
    assert tuple(split.name for split in DataSet(tmp_path).for_training()) == expected


def test_a_class_may_be_called_train(tmp_path, write_shapes):
    write_shapes(tmp_path, 2, ["bus", "train"])
    assert DataSet(tmp_path).for_training()[0].classes == ("bus", "train")


def test_a_validation_folder_given_alone_is_scored_whole(shapes):
    assert len(DataSet(shapes / "val").for_scoring()) == 63


def test_the_held_out_part_is_stratified_and_the_same_wherever_the_data_lies(tmp_path, write_shapes):
    for name, count in {"bar": 20, "disc": 2, "ring": 1}.items():
        write_shapes(tmp_path / "here", count, [name])
    train, val = DataSet(tmp_path / "here").for_training()
    bars, discs = np.bincount(val.labels)
    assert 2 <= bars <= 8 and discs == 1
    assert np.bincount(train.labels).tolist() == [20 - bars, 1, 1]
    assert not set(train.files) & set(val.files)
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert DataSet(moved).for_scoring().files.tolist() == val.files.tolist()


def test_files_are_listed_in_arrays_that_workers_can_share(shapes):
    split = DataSet(shapes).read("train")
    assert not split.files.dtype.hasobject and not split.labels.dtype.hasobject


def test_mistakes_are_explained(tmp_path, shapes, write_shapes):
    with pytest.raises(UserError, match="no such folder"):
        DataSet(tmp_path / "absent")
    with pytest.raises(UserError, match="no classes found"):
        DataSet(tmp_path)
    with pytest.raises(UserError, match="train, val"):
        DataSet(shapes).read("test")
    with pytest.raises(UserError, match="its own training"):
        DataSet(shapes).for_training("train", "train")
    with pytest.raises(UserError, match="only the class 'bar'"):
        DataSet(write_shapes(tmp_path, 3, ["bar"])).for_training()


@pytest.mark.parametrize(
    ("train", "val", "table", "text"),
    [
        (
            "ILSVRC/Data/CLS-LOC/train",
            "ILSVRC/Data/CLS-LOC/val",
            "LOC_val_solution.csv",
            "\ufeffImageId,PredictionString\r\nb,n01 1 2 3 4 \r\na,n02 1 2 3 4 n02 5 6 7 8 \r\n",
        ),
        ("train", "val/images", "val/val_annotations.txt", "b.JPEG\tn01\t0\t1\t2\t3\na.JPEG\tn02\t0\t1\t2\t3\n"),
    ],
)
def test_imagenet_layouts(tmp_path, write_shapes, train, val, table, text):
    write_shapes(tmp_path / train, 2, ["n01/images", "n02/images"])
    (tmp_path / val).mkdir(parents=True)
    for name in "abc":
        (tmp_path / val / f"{name}.JPEG").touch()
    (tmp_path / table).write_bytes(text.encode())
    training, validation = DataSet(tmp_path).for_training()
    assert list(named(training).values()) == ["n01", "n01", "n02", "n02"]
    assert named(validation) == {f"{val}/a.JPEG": "n02", f"{val}/b.JPEG": "n01"}
    assert [problem.file[-6:] for problem in validation.problems] == ["c.JPEG"]


def write_cifar(folder, hundred, binary):
    """Two images in each file. Returns those of the test file, whose labels are 1 and 0."""
    folder.mkdir(parents=True)
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    rows, fine = images.transpose(0, 3, 1, 2).reshape(2, -1), "fine_" * hundred
    for name in ["train", "test"] if hundred else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        if binary:
            labels = [[7, 1], [7, 0]] if hundred else [[1], [0]]
            (folder / f"{name}.bin").write_bytes(np.hstack([labels, rows]).astype(np.uint8).tobytes())
        else:
            content = pickle.dumps({"data": rows, f"{fine}labels": [1, 0]}, protocol=2)
            (folder / name).write_bytes(content.replace(b"numpy._core", b"numpy.core"))  # as in the real files
    if binary:
        (folder / ("fine_label_names.txt" if hundred else "batches.meta.txt")).write_text("dog\ncat\n\n")
    else:
        (folder / ("meta" if hundred else "batches.meta")).write_bytes(
            pickle.dumps({f"{fine}label_names": ["dog", "cat"]})
        )
    return images


@pytest.mark.parametrize("hundred", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_cifar_files(tmp_path, hundred, binary):
    images = write_cifar(tmp_path / "cifar-x", hundred, binary)
    for root in tmp_path, tmp_path / "cifar-x":
        train, test = DataSet(root).for_training()
        assert len(train) == (2 if hundred else 10)
        assert list(named(test).values()) == ["cat", "dog"]
        assert np.array_equal(test.image(1), images[1])


def test_a_cifar_file_cannot_run_code_and_a_truncated_one_is_named(tmp_path):
    class Calls:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_cifar(tmp_path / "a", hundred=False, binary=False)
    (tmp_path / "a/test_batch").write_bytes(pickle.dumps(Calls()))
    with pytest.raises(UserError, match=r"test_batch.*mkdir"):
        DataSet(tmp_path / "a").read("test")
    assert not (tmp_path / "ran").exists()
    write_cifar(tmp_path / "b", hundred=False, binary=True)
    os.truncate(tmp_path / "b/data_batch_3.bin", 4000)
    with pytest.raises(UserError, match="data_batch_3"):
        DataSet(tmp_path / "b").read("train")


def test_cifar_is_downloaded_once_with_its_checksum(tmp_path, monkeypatch):
    calls = []

    def unpack(url, root, filename, md5):
        calls.append((url, md5))
        write_cifar(root / CIFAR10.base_folder, hundred=False, binary=False)

    monkeypatch.setattr(utils, "download_and_extract_archive", unpack)
    download("cifar10", tmp_path)
    download("cifar10", tmp_path)
    assert calls == [(CIFAR10.url, CIFAR10.tgz_md5)]
    assert DataSet(tmp_path).names == ["train", "test"]


def test_imagenet_classes_have_distinct_names_that_match_their_ids():
    names = list(imagenet_names().values())
    assert len(set(names)) == 1000 and list(imagenet_names()) == sorted(imagenet_names())
    assert positions(["n01440764", "n02012849", "n03126707", "n00000000"], names).tolist() == [0, 134, 517, -1]
    assert positions(["goldfish"], ["n01440764", "n01443537"]).tolist() == [1]
