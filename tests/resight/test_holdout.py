import shutil

import cv2
import numpy as np
import pytest

from classification.data import DataSet
from classification.data import holdout as classification_holdout
from detection.data import read_split, read_training
from detection.data.holdout import part_predicted, validated_on
from detection.data.training_splits import unseen_split
from resight.data import similarity
from resight.data.checking import copies_across_splits, decode_all
from resight.data.holdout import Precedent
from resight.data.images import read_image, write_image
from resight.errors import UserError


def scenery(seed, width=64):
    coarse = np.random.default_rng(seed).integers(0, 256, (8, width // 8, 3), np.uint8)
    return cv2.resize(coarse, (width, 64), interpolation=cv2.INTER_CUBIC)


def clip(seed, frames):
    """A camera that pans by a pixel a frame."""
    return [scenery(seed, 64 + 8 * frames)[:, frame : frame + 64] for frame in range(frames)]


def write_yolo(root, images, labels=None):
    for name, image in images.items():
        write_image(root / f"{name}.png", image)
        (root / f"{name}.txt").write_text(f"{(labels or {}).get(name, 0)} 0.5 0.5 0.2 0.2\n")
    (root / "classes.txt").write_text("\n".join("abcdef"))
    return root


def names(split):
    return {file.rpartition("/")[2].removesuffix(".png") for file in split.files.tolist()}


@pytest.mark.parametrize("naming", ["take{0}_{1}", "take{0}/{1:04}", "frame_{2}", "{3}", "v{0}_mp4-{1}_jpg.rf.{3}"])
def test_clips_are_held_out_whole_however_their_frames_are_named(tmp_path, naming):
    frames = [(take, number, image) for take in range(5) for number, image in enumerate(clip(take, 8))]
    takes = {
        str(tmp_path / naming.format(take, number, index, index * 7919 % 10007)): (take, image)
        for index, (take, number, image) in enumerate(frames)
    }
    sides = read_training([write_yolo(tmp_path, {name: image for name, (_, image) in takes.items()})])
    train, val = ({takes[file.removesuffix(".png")][0] for file in side.files.tolist()} for side in sides)
    assert 1 <= len(val) <= 2 and not train & val


@pytest.mark.parametrize("is_smooth", [True, False])
def test_one_long_video_is_cut_into_runs(tmp_path, is_smooth):
    frames = clip(0, 50) if is_smooth else map(scenery, range(50))
    images = {f"{'img' if is_smooth else 'frame'}_{number}": image for number, image in enumerate(frames)}
    held = names(read_training([write_yolo(tmp_path, images)])[1])
    assert 5 <= len(held) <= 20
    assert np.diff([name in held for name in images]).sum() <= 4


def test_recompressed_copies_and_roboflow_siblings_stay_with_their_source(tmp_path):
    images = {}
    for seed in range(20):
        smaller = cv2.imencode(".jpg", cv2.resize(scenery(seed), (48, 48)) // 2 + 30, [cv2.IMWRITE_JPEG_QUALITY, 70])[1]
        images |= {f"{seed}-a": scenery(seed), f"{seed}-b": cv2.imdecode(smaller, cv2.IMREAD_COLOR)}
        images[f"{seed}-a_png.rf.f00d"] = np.rot90(scenery(seed)).copy()
    train, val = (
        {name.partition("-")[0] for name in names(it)} for it in read_training([write_yolo(tmp_path, images)])
    )
    assert val and not train & val


def test_under_a_fixed_camera_every_class_is_on_both_sides_unless_it_is_in_one_image(tmp_path):
    rng, images, labels = np.random.default_rng(0), {}, {}
    for number, label in enumerate([0] * 30 + [1] * 12 + [2, 2, 2, 3, 3, 4]):
        images[f"IMG_{number}"] = cv2.circle(scenery(0), rng.integers(4, 60, 2).tolist(), 3, (255, 255, 255), -1)
        labels[f"IMG_{number}"] = label
    train, val = read_training([write_yolo(tmp_path, images, labels)])
    assert (set(train.labels), set(val.labels)) == ({0, 1, 2, 3, 4}, {0, 1, 2, 3})
    assert 5 <= len(val) <= 19


def test_a_classifier_holds_out_whole_clips_or_a_run_of_a_class_that_has_one(tmp_path):
    for take, label in enumerate("aaaab"):
        for number, image in enumerate(clip(take, 10)):
            write_image(tmp_path / label / f"{take}_{number}.png", image)
    train, val = ({name[0] for name in names(side)} for side in DataSet(tmp_path).for_training())
    assert train & val == {"4"} and len(val) == 2


def test_added_images_move_no_old_one(tmp_path):
    before = read_training([write_yolo(tmp_path, {f"p{seed}": scenery(seed) for seed in range(40)})])
    after = read_training([write_yolo(tmp_path, {f"p{seed}": scenery(seed) for seed in range(40, 100)})])
    assert names(before[0]) < names(after[0]) and names(before[1]) < names(after[1])


def test_a_models_hold_out_is_found_and_kept_in_data_that_grew_and_was_renamed_or_re_encoded(tmp_path):
    first = write_yolo(tmp_path / "first", {f"p{seed}": scenery(seed) for seed in range(30)})
    train, val = read_training([first])
    validated, (twinned, *_) = validated_on(val, train), sorted(names(val))
    second = shutil.copytree(first, tmp_path / "second")
    for seed in range(0, 30, 2):
        for suffix in ".png", ".txt":
            (second / f"p{seed}{suffix}").rename(second / f"x-p{seed}{suffix}")
        write_image(second / f"p{seed + 1}.png", scenery(seed + 1) | 1)
    new = {f"q{seed}": scenery(seed) for seed in range(30, 60)}
    write_yolo(second, new | {"a-twin": read_image(first / f"{twinned}.png") // 2})

    def old(split):
        return {name.removeprefix("x-") for name in names(split)}

    later = read_training([second], precedent=Precedent(validated.digest, validated.record))
    assert names(train) < old(later[0]) and names(val) | {"a-twin"} < old(later[1])
    for split in None, "val", "all-holdout":
        assert old(unseen_split(second, [validated], split=split)) == names(val)
    with pytest.raises(UserError, match="may have been trained on"):
        unseen_split(write_yolo(tmp_path / "other", new), [validated])


def test_a_classifiers_hold_out_follows_an_image_whose_class_was_corrected(tmp_path):
    for seed in range(30):
        write_image(tmp_path / "ab"[seed % 2] / f"{seed // 2}.png", scenery(seed))
    train, val = DataSet(tmp_path).for_training()
    described = classification_holdout.validated_on(val, train).described()
    val.path(0).rename(tmp_path / "b/moved.png")
    assert set(DataSet(tmp_path).unseen([described]).files) == {*val.files[1:], "b/moved.png"}


def test_predictions_in_the_held_out_part_alone_are_scored_on_it(tmp_path):
    whole = read_split(write_yolo(tmp_path, {f"p{seed}": scenery(seed) for seed in range(30)}), "all")
    held = np.isin(whole.files, read_split(tmp_path).files)
    assert names(part_predicted(whole, np.flatnonzero(held)[1:])) == names(whole.subset(held))
    assert len(part_predicted(whole, np.arange(12))) == 30


def test_the_search_in_blocks_finds_what_comparing_all_pairs_does(monkeypatch):
    thumbnails = np.stack([similarity.thumbnail(scenery(seed)) for seed in range(300)])
    noise = np.random.default_rng(0).integers(-6, 7, thumbnails.shape)
    vectors = similarity.looks(np.concatenate([thumbnails, (thumbnails + noise).clip(0, 255).astype(np.uint8)]))
    expected = set(map(tuple, np.argwhere(np.triu(vectors @ vectors.T, 1) >= 0.85).tolist()))
    assert len(expected) == 300
    assert set(map(tuple, similarity.alike(vectors, 0.85).tolist())) == expected
    monkeypatch.setattr(similarity, "BLOCK", 100)
    found = set(map(tuple, similarity.alike(vectors, 0.85).tolist()))
    assert found <= expected and len(found) >= 297


def test_near_duplicates_across_splits_are_reported_but_not_other_objects_under_one_camera():
    def board(x):
        return cv2.circle(scenery(9), (x, 30), 3, (255, 255, 255), -1)

    jpeg = cv2.imdecode(cv2.imencode(".jpg", scenery(0), [cv2.IMWRITE_JPEG_QUALITY, 90])[1], cv2.IMREAD_COLOR)
    train = {f"t{seed}.png": scenery(seed) for seed in range(9)} | {"board.png": board(10)}
    train |= {"cat_jpg.rf.1.jpg": scenery(20), "clip_1.png": cv2.circle(scenery(30), (9, 9), 4, (0, 0, 0), -1)}
    twins = {"jpeg.png": jpeg, "large.png": cv2.resize(scenery(1), (200, 150)), "dark.png": scenery(2) // 2}
    twins |= {"crop.png": scenery(3)[2:, 1:], "cat_jpg.rf.2.jpg": scenery(21), "clip_2.png": scenery(30)}
    val = twins | {"moved.png": board(50), "other.png": scenery(40)}
    images = list((train | val).values())
    decoded, _ = decode_all([*train, *val], images.__getitem__)
    problems = dict(copies_across_splits({"train": list(train), "val": list(val)}, decoded))
    sources = "t0.png", "t1.png", "t2.png", "t3.png", "cat_jpg.rf.1.jpg", "clip_1.png"
    assert problems.keys() == twins.keys()
    assert all(f"as {source} in 'train'" in problems[twin] for twin, source in zip(twins, sources, strict=True))
