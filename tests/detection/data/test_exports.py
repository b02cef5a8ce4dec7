"""Every format that is read, as its tool exports it and as people then save it."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools import mask

from benchmarks import reading
from benchmarks.reading import WRITERS, export, random_scene
from detection import evaluate
from detection.data import read_all, read_split, read_training
from detection.data.formats import FORMATS
from resight.errors import UserError
from resight.options.reading import ReadingOptions

every_format = pytest.mark.parametrize("writer", WRITERS)


def scene(seed, images=5):
    return random_scene(images, np.random.default_rng(seed), (0, 4)) | {"é 1.5": [("bolt", 0, 0, 128, 96)]}


@pytest.fixture
def found(write):
    """A split as a scene, to a hundredth of a pixel."""
    return lambda split: {
        stem: [(name, *(round(corner, 2) for corner in box)) for name, *box in boxes]
        for stem, boxes in write.scene_of(split).items()
    }


@pytest.fixture
def read(tmp_path):
    """The split of some files beside the images a.jpg and b.jpg, of 128×96 pixels."""

    def read(files, **options):
        texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
        return read_split(export(tmp_path, {"a": [], "b": []}, texts), "all", reading=ReadingOptions(**options))

    return read


def test_every_format_has_a_writer_here(tmp_path):
    folders = [export(tmp_path / writer.__name__, scene(0), writer(scene(0))) for writer in WRITERS]
    assert {read_split(folder, "all").format for folder in folders} == set(FORMATS)


@every_format
@pytest.mark.parametrize("seed", range(4))
def test_a_random_set_reads_back_the_same(writer, seed, tmp_path, found):
    objects = scene(seed, images=3 + 4 * seed)
    split = read_split(export(tmp_path, objects, writer(objects)), "all")
    assert (found(split), split.problems) == (objects, ())
    assert split.sizes.tolist() == [[96, 128]] * len(objects) and len(set(split.image_ids)) == len(objects)


@every_format
@pytest.mark.parametrize("zipped", [False, True])
def test_split_folders_in_wrappers_and_zips(writer, zipped, tmp_path, found, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    scenes, data = {"train": scene(1), "valid": scene(2)}, tmp_path / "data"  # with the same file names
    for name, objects in scenes.items():
        export(data / "my test export/v2" / name, objects, writer(objects))
    train, val = read_training([Path(shutil.make_archive(data, "zip", data)) if zipped else data])
    assert {train.name: found(train), val.name: found(val)} == scenes
    assert train.problems + val.problems == ()


@every_format
def test_a_bom_crlf_empty_lines_and_capitals(writer, tmp_path, found):
    def saved(name, text):
        return Path(name).with_suffix(Path(name).suffix.upper()), "\ufeff" + text.replace("\n", "\r\n\r\n") + "\r\n"

    files = writer(scene(3))
    files = dict((name, text) if name.startswith("class") else saved(name, text) for name, text in files.items())
    export(tmp_path, scene(3), files)
    for image in list(tmp_path.glob("images/*")):
        image.rename(image.with_suffix(".JPG"))
    assert found(read_split(tmp_path, "all")) == scene(3)


@pytest.mark.parametrize("writer", [reading.tensorflow_csv, reading.open_images])
@pytest.mark.parametrize("separator", [";", "\t", ", "])
def test_tables_as_spreadsheets_save_them(writer, separator, tmp_path, found):
    files = writer(scene(4))
    header, *rows = files[name := next(iter(files))].replace(",", separator).splitlines()
    rows = [re.sub(r"(;\d+)\.(\d+)", r"\1,\2", row) + separator for row in rows]
    files[name] = "\n".join(
        ["Parts, as of May", "", header.upper(), *rows[:2], separator * 5, header.upper(), *rows[2:]]
    )
    assert found(read_split(export(tmp_path, scene(4), files), "all")) == scene(4)


@pytest.mark.parametrize(
    "text",
    [
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\nnut,8,4,32,16,a.jpg,128,96",
        'image_id,width,height,bbox,Species\na,128,96,"[8.0, 4.0, 32.0, 16.0]",nut',
        "images/a.jpg,8,4,40,20,nut\nimages/b.jpg,,,,,",
        "nut,8,4,32,16,a.jpg,128,96",
        "id,image_url,part_type,xmin,ymin,xmax,ymax\n1,s3://x/a.jpg,nut,8,4,40,20\n2,s3://x/b.jpg,NaN,NaN,NaN,NaN,NaN",
        "filename,class,xmin,ymin,xmax,ymax\na.jpg,nut,8,4,40,20\nb.jpg,,0,0,0,0",
        "file,label,x_center,y_center,width,height\nC:\\parts\\a.jpg,nut,24,12,32,16",
        "filename,file_size,file_attributes,region_count,region_id,region_shape_attributes,region_attributes\n"
        'a.jpg,1,{},1,0,"{""name"":""rect"",""x"":8,""y"":4,""width"":32,""height"":16}","{""kind"":""nut""}"',
        'annotation_id,id,image,label\n1,1,/data/upload/1/0c8f2a9e-a.jpg,"[{""x"":6.25,""y"":4.16667,""width"":25,'
        '""height"":16.66667,""rectanglelabels"":[""nut""],""original_width"":128,""original_height"":96}]"',
    ],
)
def test_other_tools_tables(read, found, text):
    assert found(read({"boxes.csv": text}))["a"] == [("nut", 8, 4, 40, 20)]


def test_tables_name_their_splits_by_file_or_by_column(tmp_path, found):
    header, rows = "filename,class,xmin,ymin,xmax,ymax", ["a.jpg,nut,1,1,9,9", "b.jpg,bolt,2,2,9,9"]
    by_file = {f"data/{name}_labels.csv": f"{header}\n{row}" for name, row in zip(("train", "val"), rows, strict=True)}
    by_file["data/everything.csv"] = "\n".join([header, *rows])
    by_column = {"boxes.csv": f"split,{header}\ntrain,{rows[0]}\nval,{rows[1]}"}
    for number, files in enumerate([by_file, by_column]):
        train, val = read_all(export(tmp_path / str(number), {"a": [], "b": []}, files))
        assert (train.name, found(train), val.name, list(found(val))) == (
            "train",
            {"a": [("nut", 1, 1, 9, 9)]},
            "val",
            ["b"],
        )
        assert (train.classes, train.class_ids) == (val.classes, val.class_ids)


@pytest.mark.parametrize(
    ("row", "cause"),
    [("a.jpg,nut,1,1,n/a,9", "'n/a'"), ("a.jpg,,1,1,9,9", "no class"), ("a.jpg,nut,1,5,1,9,9", "7 cells")],
)
def test_a_bad_row_is_refused_by_its_line(read, row, cause):
    with pytest.raises(UserError, match=f"boxes.csv, line 4: .*{cause}"):
        read({"boxes.csv": f"Parts\nfilename,class,xmin,ymin,xmax,ymax\nb.jpg,nut,1,1,9,9\n{row}"})


def test_a_damaged_split_is_not_passed_over(tmp_path):
    for name in ("train", "valid"):
        export(tmp_path / name, scene(1), reading.via(scene(1)))
    (tmp_path / "valid/via_export_json.json").write_text("")
    with pytest.raises(UserError, match="valid/via_export_json.json"):
        read_training([tmp_path])


def test_labelme_shapes(read, found):
    def shape(kind, points, group=None):
        return {"label": kind, "shape_type": kind, "points": points, "group_id": group}

    parts = [shape("polygon", [[x, 5], [x + 9, 6], [x, 20]], group=1) for x in (10, 50)]
    split = read({"a.json": {"shapes": [*parts, shape("circle", [[30, 30], [33, 34]]), shape("point", [[5, 5]])]}})
    assert found(split) == {"a": [("polygon", 10, 5, 59, 20), ("circle", 25, 25, 35, 35)]}
    assert [problem.message.partition(":")[0] for problem in split.problems] == [
        "box dropped, being a point or a line",
        "image left out, having no annotation",
    ]


def extent(points):
    return pytest.approx([*points.min(0), *points.max(0)], abs=0.6)


TURNED_BOX = cv2.boxPoints(((64, 48), (40, 10), 30))
TURNED_ELLIPSE = cv2.ellipse2Poly((64, 48), (20, 5), 30, 0, 360, 1)


def test_cvat_shapes(read):
    shapes = """<box label="a" xtl="44" ytl="43" xbr="84" ybr="53" rotation="30.00"/>
        <ellipse label="a" cx="64" cy="48" rx="20" ry="5" rotation="30"/><tag label="day"/>
        <polygon label="a" points="1,2;9,3;4,8"/><mask label="a" rle="0, 12" left="5" top="6" width="3" height="4"/>"""
    split = read({"annotations.xml": f'<annotations><image name="a.jpg">{shapes}</image></annotations>'})
    assert split.boxes.tolist() == [extent(TURNED_BOX), extent(TURNED_ELLIPSE), [1, 2, 9, 8], [5, 6, 8, 10]]


def test_cvat_projects_and_tracks(tmp_path, found):
    box = '<box label="nut" frame="{}" outside="{}" xtl="1" ytl="2" xbr="9" ybr="9"/>'
    images = "".join(
        f'<image name="a.jpg" subset="{name}">{box.format(0, 0)}</image>' for name in ("Train", "Validation")
    )
    files = {"annotations.xml": f"<annotations>{images}</annotations>"}
    splits = read_training([export(tmp_path / "project", {"Train/a": [], "Validation/a": []}, files)])
    assert [Path(split.files[0]).parent.name for split in splits] == ["Train", "Validation"]
    files = {
        "annotations.xml": f'<annotations><track label="nut">{box.format(0, 0)}{box.format(1, 1)}</track></annotations>'
    }
    frames = {"frame_000000": [("nut", 1, 2, 9, 9)], "frame_000001": []}
    assert found(read_split(export(tmp_path / "video", frames, files), "all")) == frames


def test_label_studio_shapes_and_annotators(read):
    def result(own, **value):
        return {"id": own, "value": value, "original_width": 128, "original_height": 96}

    x, y = TURNED_BOX[1].tolist()  # the top-left corner before turning
    turned = {"x": x / 1.28, "y": y / 0.96, "width": 40 / 1.28, "height": 10 / 0.96, "rotation": 30}
    results = [
        result("r", **turned),
        result("r", **turned, labels=["nut"]),
        result("e", x=50, y=50, radiusX=20 / 1.28, radiusY=5 / 0.96, rotation=30, ellipselabels=["nut"]),
        result("p", points=[[25, 25], [50, 75], [30, 50]], polygonlabels=["nut"]),
        result("c", choices=["blurred"]),
        {"type": "relation", "from_id": "r", "to_id": "e"},
    ]
    annotations = [{"result": results, "updated_at": "2"}, {"result": [], "updated_at": "1"}]
    tasks = [
        {
            "data": {"photo": "s3://parts/a.jpg"},
            "annotations": [*annotations, {"was_cancelled": True, "updated_at": "3"}],
        },
        {"data": {"photo": "s3://parts/b.jpg"}, "annotations": [], "predictions": [{"result": results}]},
    ]
    split = read({"export.json": tasks})
    assert (len(split), split.boxes.tolist()) == (1, [extent(TURNED_BOX), extent(TURNED_ELLIPSE), [32, 24, 64, 72]])
    minimal = [{"image": "/data/local-files/?d=a.jpg", "id": 1, "label": [results[3]["value"]]}]
    assert read({"export.json": minimal}).boxes.tolist() == [[32, 24, 64, 72]]


def test_via_projects_shapes_and_attributes(read, found):
    def project(*attributes):
        shapes = (
            {"name": "polygon", "all_points_x": [1, 9, 4], "all_points_y": [2, 3, 8]},
            {"name": "circle", "cx": 9, "cy": 9, "r": 4},
        )
        regions = [{"shape_attributes": a, "region_attributes": b} for a, b in zip(shapes, attributes, strict=True)]
        return {
            "via.json": {
                "_via_settings": {},
                "_via_img_metadata": {"a": {"filename": "a.jpg", "regions": dict(enumerate(regions))}},
            }
        }

    assert found(read(project({}, {}))) == {"a": [("object", 1, 2, 9, 8), ("object", 5, 5, 13, 13)]}
    files = project({"part": {"nut": True}, "light": "dim"}, {"part": {"bolt": True}, "light": "dim"})
    with pytest.raises(UserError, match="--label-field one of: part, light"):
        read(files)
    assert [box[0] for box in found(read(files, label_field="part"))["a"]] == ["nut", "bolt"]


def test_hugging_face_classes_come_from_the_card_or_stay_numbers(read, found):
    files = {"metadata.jsonl": {"file_name": "a.jpg", "objects": [{"bbox": [1, 2, 8, 6], "category": 1}]}}
    assert found(read(files)) == {"a": [("1", 1, 2, 9, 8)]}
    card = "dataset_info:\n features:\n - name: objects\n   sequence:\n   - name: category\n     dtype:\n"
    files["README.md"] = (
        f"---\n{card}      class_label:\n       names:\n        '0': nut\n        '1': bolt\n---\nParts"
    )
    assert found(read(files)) == {"a": [("bolt", 1, 2, 9, 8)]}


def test_kitti_as_released(write, tmp_path, found):
    line = "{} 0.00 0 -1.57 8.00 4.00 40.00 20.00 1.5 1.6 3.9 -1.0 1.7 20.0 -1.59\n"
    for part in ("training", "testing"):
        for stem in ("000000", "000001"):
            for camera in ("image_2", "image_3"):
                write.images(tmp_path / part / camera, [stem])
            write.file(tmp_path / part / f"calib/{stem}.txt", "P0: " + "7.07e+02 " * 12)
            write.file(tmp_path / f"training/label_2/{stem}.txt", line.format("Car"))
    for name, ids in {"train": "000000", "val": "000001", "test": "000000\n000001"}.items():
        write.file(tmp_path / f"ImageSets/{name}.txt", ids)
    train, val = read_training([tmp_path])
    assert [found(train), found(val)] == [{stem: [("Car", 8, 4, 40, 20)]} for stem in ("000000", "000001")]
    assert val.files.tolist() == [str(tmp_path / "training/image_2/000001.jpg")]
    assert not read_split(tmp_path, "test").labelled


@pytest.mark.parametrize("class_map", [None, {"bolt": None}])
def test_kittis_dontcare_regions_excuse_detections_of_every_class(tmp_path, class_map):
    objects = {
        "a": [("bolt", 8, 4, 40, 20), ("nut", 8, 30, 40, 50), ("pin", 8, 60, 40, 90), ("DontCare", 60, 0, 120, 90)]
    }
    data = export(tmp_path / "set", objects, reading.kitti(objects))
    found = [([8, 30, 32, 20], 2, 0.5), ([70, 9, 9, 9], 2, 0.9), ([8, 60, 32, 30], 3, 0.5), ([70, 9, 9, 9], 3, 0.9)]
    rows = [{"image_id": "a", "bbox": box, "category_id": own, "score": score} for box, own, score in found]
    (results := tmp_path / "results.json").write_text(json.dumps(rows))
    scored = evaluate(data=data, predictions=results, class_map=class_map)
    assert scored.per_class == pytest.approx({"nut": 1, "pin": 1} | ({} if class_map else {"bolt": 0}))
    assert (scored.truth.boxes[scored.truth.ignored].tolist(), scored.truth.problems) == ([[60, 0, 120, 90]], ())


def test_coco_without_boxes_takes_them_from_polygons_and_masks(read):
    pixels = np.zeros((96, 128), np.uint8, order="F")
    pixels[4:20, 8:40] = 1
    packed = {"size": [96, 128], "counts": mask.encode(pixels)["counts"].decode()}
    shapes = [[[1, 2, 9, 3, 4, 8], [20, 5, 22, 5, 21, 7]], packed, {"size": [96, 128], "counts": [98, 3, 12187]}]
    document = json.loads(reading.coco({"a": []})["_annotations.coco.json"])
    document["annotations"] = [{"image_id": 0, "category_id": 0, "bbox": [], "segmentation": it} for it in shapes]
    assert read({"coco.json": document}).boxes.tolist() == [[1, 2, 22, 8], [8, 4, 40, 20], [1, 2, 2, 5]]


def test_lvis_finds_its_images_in_both_of_cocos_folders(write, tmp_path):
    document = write.document(write.cats("ab"))
    for image, folder in zip(document["images"], ("val2017", "train2017"), strict=True):
        image["coco_url"] = f"http://images.cocodataset.org/{folder}/{(name := image.pop('file_name'))}"
        write.file(tmp_path / folder / name, write.jpeg)
    write.file(tmp_path / "lvis_v1_val.json", json.dumps(document))
    assert write.scene_of(read_split(tmp_path, "lvis_v1_val")) == write.cats("ab")


def test_one_file_in_another_format_does_not_hide_the_rest(tmp_path, found):
    objects = scene(1)
    assert (
        found(read_split(export(tmp_path, objects, reading.yolo(objects) | reading.voc({"p0": []})), "all")) == objects
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [("ann/a.jpg.json", '{"objects": [{"points": {"exterior": [[1, 2], [9, 8]]}}]}'), ("parts.tfrecord", "\0")],
)
def test_an_unknown_format_is_refused_by_name(read, name, text):
    with pytest.raises(UserError, match=f"cannot read the annotations in .*{name}.*one of: COCO"):
        read({name: text})
