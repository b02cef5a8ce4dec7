import zipfile

import pytest

from resight.data import archives
from resight.data.archives import unpacked
from resight.errors import UserError


@pytest.fixture
def pack(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def pack(files):
        with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return tmp_path / "export.zip"

    return pack


def test_an_archive_is_unpacked_once_for_each_content(pack):
    first = unpacked(pack({"labels\\é.txt": "one"}))
    written = (first / "labels/é.txt").stat().st_ino
    assert unpacked(pack({"labels\\é.txt": "one"})) == first and (first / "labels/é.txt").stat().st_ino == written
    assert (unpacked(pack({"labels/é.txt": "two"})) / "labels/é.txt").read_text() == "two"


@pytest.mark.parametrize("name", ["../out.txt", "a\\..\\..\\out.txt", "{root}/out.txt", "C:out.txt"])
def test_no_path_leaves_the_folder(pack, tmp_path, name):
    with pytest.raises(UserError, match="outside its folder"):
        unpacked(pack({"a.txt": "", name.format(root=tmp_path): ""}))
    assert not list(tmp_path.rglob("*.txt"))


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 10**5), ("MAX_BYTES", 10**7), ("MAX_FILES", 1)])
def test_an_archive_past_a_limit_is_refused_before_anything_is_written(pack, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(UserError, match="over the limit"):
        unpacked(pack({"a.txt": "", "b.txt": "0" * 10**6}))
    assert not list(tmp_path.rglob("*.txt"))


def test_a_damaged_archive_leaves_nothing_to_be_taken_for_the_whole(pack, tmp_path):
    content = bytearray((file := pack({"a.txt": "", "b.txt": "label " * 100})).read_bytes())
    content[content.index(b"b.txt") + 8] ^= 0xFF
    file.write_bytes(content)
    with pytest.raises(UserError, match="cannot be unpacked"):
        unpacked(file)
    assert not list(tmp_path.rglob("*.txt"))
