"""Folders are classes only when nothing says otherwise."""

import shutil

import pytest
from PIL import Image

from classification.data import DataSet
from resight.errors import UserError
from resight.options.reading import LabelOptions

PARTS = {"a": "nut", "b": "bolt", "c": "nut"}


@pytest.fixture
def lay_out(tmp_path):
    def lay_out(images, files=None):
        for name, text in ({f"{stem}.png": None for stem in images} | (files or {})).items():
            (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4)).save(path) if text is None else path.write_bytes(text.encode())
        return tmp_path / "data"

    return lay_out


def labels(split):
    return {split.path(index).stem: split.classes[label] for index, label in enumerate(split.labels)}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "id,breed\na,nut\nb,bolt\nc,nut"),
        ("labels.csv", "a.png,nut\nb.png,bolt\nc.png,nut"),
        (
            "parts.CSV",
            '\ufeffParts, May\r\n\r\nNo.;File Name;Label;\r\n1;A.PNG;"nut";\r\n;;;\r\n2;b.png; bolt\r\n3;c.png;Nut\r\n',
        ),
        ("parts.tsv", "\tpath\tkind\n0\tC:\\parts\\a.png\tnut\n1\tb.png\tbolt\n2\tc.png\tnut"),
        ("_classes.csv", "filename, Unlabeled, nut, bolt, note\na.png, 0, 1, 0, x\nb.png, 0, 0, 1.0,\nc.png, 0, 1, 0,"),
        ("metadata.jsonl", "\n".join(f'{{"file_name": "{it}.png", "label": "{PARTS[it]}"}}' for it in PARTS)),
    ],
)
def test_a_table_gives_the_classes(read_splits, lay_out, name, text):
    data = lay_out([f"images/{stem}" for stem in PARTS], {name: text})
    for path in (data, data / name):
        (split,) = read_splits(path).values()
        assert (labels(split), split.problems) == (PARTS, ())


@pytest.mark.parametrize("tables", [("train/_classes.csv", "valid/_classes.csv"), ("train.csv", "valid_labels.csv")])
@pytest.mark.parametrize("zipped", [False, True])
def test_splits_with_the_same_file_names_in_a_wrapper_or_a_zip(lay_out, tmp_path, monkeypatch, tables, zipped):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    texts = "file,nut,bolt\na.png,1,0\nb.png,0,1", "file,nut,bolt\na.png,0,1"
    files = {f"export/{name}": text for name, text in zip(tables, texts, strict=True)}
    data = lay_out(["export/train/a", "export/train/b", "export/valid/a"], files)
    train, val = DataSet(shutil.make_archive(data, "zip", data) if zipped else data).for_training()
    assert (labels(train), labels(val), val.path(0).parent.name) == ({"a": "nut", "b": "bolt"}, {"a": "bolt"}, "valid")


def test_kaggles_layout_accounts_for_every_image(read_splits, lay_out):
    files = {"train.csv": "id,label\na,1\nb,2\ngone,2", "sample_submission.csv": "id,label\nt,0", "test.csv": "id\nt"}
    (split,) = read_splits(lay_out(["train/a", "train/b", "test/t"], files)).values()
    assert (split.name, labels(split)) == ("train", {"a": "1", "b": "2"})
    assert [problem.message.partition(": ")[2] for problem in split.problems] == [
        "gone",
        "has no class, and was left out.",
    ]


def test_a_table_of_labels_outranks_folders_unless_it_repeats_them(lay_out):
    data = lay_out(["day1/a", "day1/b", "day2/c"], {"sizes.csv": "file,bytes\na,1\nb,2\nc,3"})
    by_folder = {"a": "day1", "b": "day1", "c": "day2"}
    assert labels(DataSet(data).read("all")) == by_folder
    assert labels(DataSet(lay_out([], {"t.csv": "file,label\na,0\nb,0\nc,1"})).read("all")) == by_folder
    assert labels(DataSet(lay_out([], {"t.csv": "file,label\na,nut\nb,bolt\nc,nut"})).read("all")) == PARTS


def test_an_unclear_table_asks_for_its_column(read_splits, lay_out):
    data = lay_out(PARTS, {"t.csv": "image_id,dx,site\na,nut,x\nb,bolt,x\nc,nut,y"})
    with pytest.raises(UserError, match="--label-field one of: dx, site"):
        DataSet(data)
    assert labels(DataSet(data, LabelOptions(label_field="dx")).read("all")) == PARTS
    with pytest.raises(UserError, match="2 images several classes"):
        read_splits(lay_out([], {"t.csv": "file,nut,bolt\na,1,1\nb,1,1\nc,1,0"}))


@pytest.mark.parametrize("form", ["download/parts/{0}/{1}/a", "{0}/{0}/{1}/a"])
def test_wrapper_folders_are_no_classes(lay_out, form):
    data = lay_out([form.format(split, name) for split in ("train", "val") for name in ("bolt", "nut")])
    assert [(split.name, split.classes, len(split)) for split in DataSet(data).for_training()] == [
        (name, ("bolt", "nut"), 2) for name in ("train", "val")
    ]


@pytest.mark.parametrize(
    ("images", "name"),
    [(["train/a", "valid/b"], "train/a.json"), (["train/images/a"], "train/labels/a.txt"), (["photos/a"], "boxes.mat")],
)
def test_folders_of_another_kind_of_data_set_are_no_classes(lay_out, images, name):
    with pytest.raises(UserError, match=f"cannot read classes from .*{name}"):
        DataSet(lay_out(images, {name: "0"}))
