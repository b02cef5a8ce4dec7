"""Recognising the results that releases before 0.4 left in a folder, where they kept no record of them."""

import re
from pathlib import Path

END_BYTES = 2**20
BEGINNINGS = {
    ".html": re.compile(r"<!doctype html>.*· Resight</title>".encode(), re.DOTALL),
    ".json": re.compile(
        rb'\{\n  "summary": \{\n    "(AP|mAP|top1|oracle_error)": '  # evaluate --json
        rb'|\{\n  "images": \d+,\n  "classes": '  # check-data --json
        rb'|\[\{"file": "[^"]+", "(frame|boxes|labels)": '  # predict
    ),
}
ONNX_METADATA_KEY = b"\n\x07resight\x12"


def results_in(folder: Path) -> list[Path]:
    """Files in the field's common formats could be any tool's, so they count only beside their command's others."""
    files = [path for path in folder.iterdir() if path.is_file()]
    own = [path for path in files if path.stem.endswith(".drawn") or _is_signed(path)]
    if folder / "predictions.json" in own:
        own += [path for path in files if path.name in ("submission.txt", "submission.csv")]
    if _is_evaluation(folder):
        own.append(folder / "results.json")
    if folder.name == "voc" and _is_evaluation(folder.parent):
        own += folder.glob("comp4_det_*.txt")
    return own


def _is_evaluation(folder: Path) -> bool:
    has_results = _read(folder / "results.json", 16).startswith((b'[{"image_id":', b"[]"))
    return has_results and (folder / "voc").is_dir() and _is_signed(folder / "report.html")


def _is_signed(path: Path) -> bool:
    if path.suffix == ".onnx":
        return ONNX_METADATA_KEY in _read(path, END_BYTES, start=max(path.stat().st_size - END_BYTES, 0))
    return path.suffix in BEGINNINGS and bool(BEGINNINGS[path.suffix].match(_read(path, 4096)))


def _read(path: Path, size: int, start: int = 0) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(size)
    except OSError:
        return b""
