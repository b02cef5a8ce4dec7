import numpy as np

from benchmarks.bad_labels import spoil_classes
from classification import Classifier
from classification.checking import check_data
from classification.data import DataSet
from resight.report.comparison import compare


def test_images_in_the_wrong_folder_come_first_with_their_true_class(learnt, shapes, tmp_path):
    split = DataSet(shapes).read("val")
    spoilt = spoil_classes(split, tmp_path, 0.1, np.random.default_rng(0))
    checked = check_data(tmp_path, model=Classifier.load(learnt[0], device="cpu"))
    first = checked.as_json()["suspects"][: len(spoilt)]
    assert {it["file"] for it in first} == {it.file for it in spoilt}
    for suspect in first:
        index = int(suspect["file"].rpartition("/")[2].removesuffix(".png"))
        assert (suspect["suggested_label"], suspect["box"]) == (split.classes[split.labels[index]], None)
    assert len(checked.audit.gallery.pictures) >= len(spoilt)


def test_a_run_keeps_what_compare_needs(learnt):
    (shown,) = compare([learnt[0]]).as_json()["experiments"]
    assert np.allclose(list(shown["per_class"].values()), list(learnt[1].evaluation.per_class.values()))
    assert shown["milliseconds_per_image"] > 0
