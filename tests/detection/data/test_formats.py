"""What each reader accepts, repairs and refuses inside a file."""

import io
import json

import cv2
import pytest
from PIL import ExifTags, Image

from detection.data import read_split
from resight.errors import UserError


@pytest.fixture
def coco(write, tmp_path):
    def read(document, need_images=False):
        text = document if isinstance(document, str) else json.dumps(document)
        return read_split(write.file(tmp_path / "instances_val.json", text), need_images=need_images)

    return read


@pytest.fixture
def voc(write, tmp_path):
    def read(text):
        write.images(tmp_path, ["a"])
        write.file(tmp_path / "a.xml", text)
        return read_split(tmp_path, "all")

    return read


@pytest.fixture
def yolo(write, tmp_path):
    def read(labels, config="names: [cat, dog]"):
        write.images(tmp_path, ["a"])
        write.file(tmp_path / "a.txt", labels)
        return read_split(write.file(tmp_path / "data.yaml", config), "all")

    return read


def test_boxes_are_repaired_or_dropped_and_counted_by_kind(coco, write, caplog):
    corners = [(-3, 4, 130, 20), (40, 30, 10, 5), (5, 5, 5, 9), (7, 7, 9, 7), (200, 0, 220, 9), (0, 0, 128.01, 64)]
    split = coco(write.document({"a": [("cat", *box) for box in corners]}))
    assert split.boxes.tolist() == [[0, 4, 128, 20], [10, 5, 40, 30], [0, 0, 128, 64]]
    assert [message.partition(" (first")[0] for message in caplog.messages] == [
        "2 × box dropped, having no size",
        "1 × box dropped, lying outside its image",
        "1 × box with swapped corners put in order",
        "1 × box clipped to its image",
    ]
    assert all("a.jpg" in problem.message for problem in split.problems)


@pytest.mark.parametrize(
    ("box", "cause"), [((0.1, 0.1, 0.5, 0.9), "fractions"), ((90, 40, 200, 100), "mostly outside")]
)
def test_boxes_in_another_convention_are_refused(coco, write, tmp_path, box, cause):
    write.images(tmp_path, ["a"])
    with pytest.raises(UserError, match=cause):
        coco(write.document({"a": [("cat", *box)] * 10}), need_images=True)


@pytest.mark.parametrize("dummy", ["pets", "cat"])
def test_roboflows_dummy_category_is_no_class(coco, write, dummy):
    document = write.document(write.scene)
    document["categories"] = [{"id": 0, "name": dummy, "supercategory": "none"}] + [
        category | {"supercategory": dummy} for category in document["categories"]
    ]
    split = coco(document)
    assert (split.classes, split.class_ids, write.scene_of(split)) == (("cat", "dog"), (1, 2), write.scene)


def test_coco_written_loosely(coco, write, tmp_path):
    document = write.document(write.scene, prefix="/data/local-files/?d=my%20pets%2F")
    write.images(tmp_path / "images", write.scene)
    document["annotations"].reverse()
    document["annotations"][0] |= {"image_id": "3", "category_id": 2.0, "bbox": ["16", 16, 32, 16], "iscrowd": True}
    document["annotations"].append({"image_id": 99, "category_id": 1, "bbox": [1, 1, 5, 5]})
    document["images"][0] |= {"width": None, "height": 0}
    split = coco("\ufeff" + json.dumps(document), need_images=True)
    assert write.scene_of(split) == write.scene | {"a": write.scene["a"][::-1]}
    assert split.ignored.tolist() == [False, False, True]
    assert split.sizes.tolist() == [[64, 128]] * 3
    assert ["image id 99" in problem.message for problem in split.problems] == [True]


@pytest.mark.parametrize("spell", [str, float])
def test_numbers_spelled_another_way_mean_the_same(coco, write, spell):
    document = write.document(write.scene, first_id=9)
    document["annotations"][0]["iscrowd"], document["annotations"][1]["iscrowd"] = 1, 0
    split = coco(json.loads(json.dumps(document), parse_int=spell))
    assert (split.classes, write.scene_of(split)) == (("cat", "dog"), write.scene)
    assert split.crowd.tolist() == [True, False, False]


def test_an_empty_file_is_not_taken_for_a_missing_split(write, tmp_path):
    write.coco(tmp_path / "train.json", tmp_path, write.scene)
    write.file(tmp_path / "val.json", "")
    with pytest.raises(UserError, match=r"val\.json.*truncated"):
        read_split(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"category_id": 1', '"category_id": 7', "class 7 is not among the 2"),
        ('"name": "dog"', '"name": "cat"', "two categories have the name 'cat'"),
        ('"id": 2, "file', '"id": 1, "file', "a.jpg and b.jpg both have id 1"),
        ("[8, 4, 32, 32]", "[8, 4, 32]", r"annotations\[0\].bbox"),
        ("[8, 4, 32, 32]", "[NaN, 4, 32, 32]", "near .*NaN"),
        ("[8, 4, 32, 32]", '["nan", 4, 32, 32]', "not finite"),
        ("]}]}", "]", "truncated"),
    ],
)
def test_ambiguous_coco_is_refused(coco, write, old, new, cause):
    with pytest.raises(UserError, match=f"instances_val.json.*{cause}"):
        coco(json.dumps(write.document(write.scene)).replace(old, new))


def test_voc_written_loosely(voc):
    split = voc(
        """\ufeff<?xml version="1.0"?><!-- no size, and another file's name -->
        <annotation><filename>other.png</filename>
          <object>
            <part><name>hand</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></part>
            <name> 人 </name><bndbox><ymin>0</ymin><xmin>0</xmin><xmax>20.5</xmax><ymax>3e1</ymax></bndbox>
          </object>
          <object><name>кот</name><difficult>1</difficult>
            <bndbox><xmin>30</xmin><ymin>11</ymin><xmax>21</xmax><ymax>20</ymax></bndbox></object>
          <object><name>кот</name><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>
        </annotation>"""
    )
    assert [split.classes[label] for label in split.labels] == ["人", "кот"]
    assert split.boxes.tolist() == [[0, 0, 20.5, 30], [20, 10, 30, 20]]
    assert (split.difficult.tolist(), split.sizes.tolist()) == ([False, True], [[64, 128]])


def test_a_renamed_xml_finds_its_image_by_filename(write, tmp_path):
    write.images(tmp_path, ["photo"])
    write.file(tmp_path / "1.xml", write.xml(write.scene["c"], "<filename>photo.jpg</filename>"))
    assert write.scene_of(read_split(tmp_path, "all")) == {"photo": write.scene["c"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_entities_are_refused(voc, write, encoding):
    text = '<!DOCTYPE annotation [<!ENTITY pet "cat">]>' + write.xml([("&pet;", 1, 1, 9, 9)])
    with pytest.raises(UserError, match=r"a\.xml: declares XML entities"):
        voc(text.encode(encoding))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (">48<", ">4,8<", "<xmax> is '4,8'"),
        (">48<", ">nan<", "<xmax> is 'nan'"),
        ("dog", "", "no <name>"),
        ("bndbox", "polygon", "no <bndbox>"),
        ("</annotation>", "", "not valid XML"),
    ],
)
def test_ambiguous_voc_is_refused(voc, write, old, new, cause):
    with pytest.raises(UserError, match=f"a.xml.*{cause}"):
        voc(write.xml(write.scene["c"]).replace(old, new))


def test_yolo_boxes_polygons_and_keypoints(yolo):
    split = yolo("\ufeff0.0\t5e-1 0.5  0.5 0.5\r\n\r\n1 0.25 0.25 0.75 0.5 0.5 1", "names: [no, 010]")
    assert (split.classes, split.boxes.tolist()) == (("no", "010"), [[32, 16, 96, 48], [32, 16, 96, 64]])
    assert yolo("0 0.5 0.5 0.5 0.5 17").boxes.tolist() == [[32, 16, 96, 48]]
    pose = yolo("0 0.5 0.5 0.5 0.5 0.1 0.1", "names: [cat]\nkpt_shape: [1, 2]")
    assert pose.boxes.tolist() == [[32, 16, 96, 48]]


def test_yolo_fractions_are_of_the_upright_image(write, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (128, 64)).save(buffer := io.BytesIO(), "JPEG", exif=exif)
    write.yolo(tmp_path, tmp_path, {"turned": [("cat", 0, 0, 128, 32)], "broken": [("cat", 0, 0, 8, 8)]})
    write.file(tmp_path / "turned.jpg", buffer.getvalue())
    write.file(tmp_path / "broken.jpg", "not an image")
    split = read_split(write.file(tmp_path / "obj.names", "cat"), "all")
    assert write.scene_of(split) == {"turned": [("cat", 0, 0, 64, 64)]}
    assert [problem.file for problem in split.problems] == [str(tmp_path / "broken.jpg")]


@pytest.mark.parametrize(
    ("line", "config", "cause"),
    [
        ("2 .5 .5 .1 .1", "names: [a, b]", "line 1: class 2 is not among the 2"),
        ("0 50 20 10 10", "names: [a]", "fractions"),
        ("0 nan .5 .1 .1", "names: [a]", "line 1: .* not finite"),
        ("0 0,5 0,5 0,1 0,1", "names: [a]", "class x y width height"),
        ("0 .5 .5 .1 .1 .9", "names: [a]", "class x y width height"),
        ("0 .5 .5 .2 .2 .4 .4 2 .6 .6 1", "names: [a]", "has keypoints"),
        ("0 .5 .5 .1 .1", "names: {1: a}", "number them from 0"),
        ("0 .5 .5 .1 .1", "names: [a]\nnc: 2", "'nc' is 2"),
        ("0 .5 .5 .1 .1", "names: [a, a]", "two classes"),
        ("0 .5 .5 .1 .1", "names: [a]\ntrain: gone/train", "cannot find 'train: gone/train'"),
    ],
)
def test_ambiguous_yolo_is_refused(yolo, line, config, cause):
    with pytest.raises(UserError, match=cause):
        yolo(line, config)


@pytest.mark.parametrize("degrees", [0.0, 30.0, 90.0, 200.5])
def test_cvats_rotated_boxes_give_the_box_around_them(coco, voc, write, degrees):
    points = cv2.boxPoints(((64, 32), (48, 10), degrees))
    expected = pytest.approx([*points.min(0), *points.max(0)], abs=1e-3)
    document = write.document({"a": [("cat", 40, 27, 88, 37)]})
    document["annotations"][0]["attributes"] = {"occluded": False, "rotation": degrees}
    attributes = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    assert voc(write.xml([("cat", 40, 27, 88, 37)]).replace("</object>", attributes + "</object>")).boxes[0] == expected
    assert coco(document).boxes[0] == expected


def test_signed_urls_find_their_images_and_a_repeated_image_is_named(coco, write, tmp_path):
    write.images(tmp_path, ["a b"])
    document = write.document(write.cats("xy"))
    document["images"][0]["file_name"] = "https://example.invalid/pets/a%20b.jpg?Signature=c/d.e"
    document["images"][1]["file_name"] = "https://example.invalid/pets/a%20b.jpg"
    split = coco(document, need_images=True)
    assert split.files.tolist() == [str(tmp_path / "a b.jpg")] * 2
    assert ["2 times" in problem.message for problem in split.problems] == [True]


def test_voc_names_in_another_letter_case_are_one_class_but_symbols_are_not(voc, write):
    split = voc(write.xml([(name, x, 1, 9, 9) for x, name in enumerate(("Cat", "cat", "cat", "K", "k"))]))
    assert (split.classes, split.labels.tolist()) == (("K", "cat", "k"), [1, 1, 1, 0, 2])
    assert ["'Cat' as 'cat'" in problem.message for problem in split.problems] == [True]
