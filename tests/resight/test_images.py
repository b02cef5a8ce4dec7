import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from resight.data.images import as_image, find_images, image_size, read_image, write_image
from resight.errors import UserError


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_exif_rotation_is_applied_and_the_header_agrees(tmp_path, suffix, orientation):
    pixels, exif, path = np.zeros((32, 48, 3), np.uint8), Image.Exif(), tmp_path / f"a{suffix}"
    pixels[:16, :16, 0], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save(path, exif=exif)
    upright = np.rot90(pixels, {1: 0, 3: 2, 6: -1, 8: 1}[orientation])
    assert image_size(path) == upright.shape[:2]
    assert np.abs(read_image(path) - upright.astype(int)).mean() < 8


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_deep_grey_images_keep_their_contrast_as_files_and_arrays(tmp_path, bits):
    ramp = np.linspace(0, 2**bits - 1, 256).round().astype(np.uint16).reshape(16, 16)
    cv2.imwrite(str(tmp_path / "a.png"), ramp)
    expected = np.arange(256).reshape(16, 16, 1).repeat(3, 2)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), expected)
    np.testing.assert_array_equal(as_image(ramp), expected)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("uint16", 0, 1023), ("uint16", 0, 1024), ("uint16", 29300, 29900), ("int32", -1000, 400), ("float32", 0.2, 0.3)],
)
def test_the_same_scene_reads_alike_in_any_range(tmp_path, dtype, low, high):
    Image.fromarray(np.linspace(low, high, 256).astype(dtype).reshape(16, 16)).save(tmp_path / "a.tif")
    np.testing.assert_allclose(read_image(tmp_path / "a.tif"), np.arange(256).reshape(16, 16, 1).repeat(3, 2), atol=1)


def test_alpha_and_missing_values_do_not_set_the_range(tmp_path):
    assert as_image(np.array([[[0, 800, 4000, 65535]]], np.uint16)).tolist() == [[[0, 51, 255]]]
    Image.fromarray(np.array([[20, 22, 30, np.nan, np.inf]], np.float32)).save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif")[0, :, 0].tolist() == [0, 51, 255, 0, 255]


@pytest.mark.parametrize(
    "name", ["RGBA.png", "LA.png", "P.png", "P.gif", "CMYK.jpg", "CMYK.tif", "RGB.jp2", "RGB.avif"]
)
def test_other_modes_and_formats_are_found_once_and_read_as_pillow_does(tmp_path, name):
    Image.new("RGB", (48, 32), (204, 51, 102)).convert(name.partition(".")[0]).save(tmp_path / name)
    (tmp_path / "loop").symlink_to(tmp_path)
    (path,) = find_images(tmp_path)
    with Image.open(path) as reference:
        np.testing.assert_allclose(read_image(path), np.array(reference.convert("RGB"), int), atol=3)


@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
def test_a_truncated_jpeg_is_an_error(tmp_path, make_image, kept):
    content = io.BytesIO()
    Image.fromarray(make_image()).save(content, "JPEG")
    (tmp_path / "cut.jpg").write_bytes(content.getvalue()[: int(kept * content.tell())])
    with pytest.raises(UserError, match="cut.jpg: not a readable image"):
        read_image(tmp_path / "cut.jpg")


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"0")) + chunk(b"IEND", b"")
    )
    for read in read_image, image_size:
        with pytest.raises(UserError, match="huge.png: over the limit"):
            read(tmp_path / "huge.png")


def test_any_name_is_written_found_and_read(tmp_path, make_image):
    names = ["a b/é.PNG", os.fsdecode(b"caf\xe9.png")]
    for name in [*names, ".hidden/x.png", "._fork.png"]:
        write_image(tmp_path / name, make_image())
    assert find_images(tmp_path) == [tmp_path / name for name in names]
    assert all(np.array_equal(read_image(tmp_path / name), make_image()) for name in names)
    with pytest.raises(UserError, match="cannot be written"):
        write_image(tmp_path / names[0] / "below_a_file.png", make_image())


def test_an_image_widened_to_16_bits_reads_as_before(make_image):
    image = make_image() // 2 + 40
    np.testing.assert_array_equal(as_image(image.astype(np.uint16) * 257), image)
