"""The docs' examples run as typed, and what the docs name exists."""

import argparse
import pkgutil
import re
import shlex
import shutil
import socket
import sys
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from resight_tools import main
from resight_tools.scenes import write_class_folders, write_coco

import backbones
import detection
from resight.data.images import read_image
from resight.prediction.video import Frame, writing_video
from resight.recipes import shipped_recipes

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
FLAGS_OF_OTHERS = {"--index-url", "--nproc-per-node", "--no-python", "--version"}
PACKAGES = "backbones|classification|detection|resight"


def commands_in(code):
    """The arguments of each line that starts with `resight`."""
    return [shlex.split(line, comments=True)[1:] for line in code.splitlines() if line.startswith("resight ")]


def resight(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["resight", *map(str, arguments)])
        main.main()


def follow(page, weights):
    """Run a page's examples in order. Only training changes: it takes one step, from `weights` and not a download."""
    names = {}
    for language, code in BLOCK.findall((ROOT / page).read_text()):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        for words in commands_in(code):
            if words[0] == "train-det":
                budget = words.index("--minutes")
                words[budget : budget + 2] = "--steps", 1
                words += [] if "--weights" in words else ["--weights", weights]
            resight(*words)
    return names


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with the files that the examples name. `corrected` has the true labels of `photos`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("An example used the network."))
    for seed, (name, split, images) in enumerate([("my-export", "default", 15), ("corrected", "all", 5)], 1):
        write_coco(Path(name), split, images, np.random.default_rng(seed), size=(96, 128), count=3, radii=(14, 26))
    shutil.copytree("corrected/all", "photos")
    shutil.copy("photos/all_1.jpg", "street.jpg")


def test_the_readme_runs(project, trained_detector):
    names = follow("README.md", trained_detector[0])
    assert len(names["found"]) and len(list(Path("predictions").glob("*.jpg"))) == 5


def test_the_guide_runs(project, trained_detector):
    follow("docs/guide.md", trained_detector[0])
    assert "<box " in Path("to-correct/annotations.xml").read_text()
    written = "check.html run/report.html to-correct/label_next.txt suspects.html comparison.html street-found.jpg"
    for file in *written.split(), "predictions/predictions.json", "detector.onnx":
        assert Path(file).stat().st_size


def test_the_example_without_resight_runs(project, capsys):
    pytest.importorskip("onnxruntime")
    shutil.copy(ROOT / "tests/releases/0.3.0/fpn/model.onnx", "detector.onnx")
    (code,) = (code for language, code in BLOCK.findall((ROOT / "docs/export.md").read_text()) if language == "python")
    exec(code, {})
    printed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert printed == detection.Detector.load("detector.onnx")("street.jpg").labels != []


def test_the_python_reference_runs(project, trained_detector, tiny_options, monkeypatch):
    write_coco(Path("test-export"), "test", 3, np.random.default_rng(3), size=(96, 128), radii=(14, 26))
    write_class_folders(Path("shapes"), 3, np.random.default_rng(0))
    with writing_video(Path("clip.mp4")) as write:
        write(Frame(read_image("street.jpg"), 0, 0, 0.2, 0, 1))
    config = partial(detection.TrainConfig, **tiny_options, steps=1)
    monkeypatch.setattr(detection, "TrainConfig", lambda minutes, **options: config(**options))
    shutil.copytree(trained_detector[0], "run")
    small = shlex.split("--backbone resnet18 --backbone-options '{width: 0.125}' --size 32 --steps 2 --batch-size 2")
    resight("train-cls", "--data", "shapes", "--out", "classifier", *small)
    as_street = "--class-map", "{disc: car, star: person}", "--region-size", 32, "--proposals", 2
    resight("train-loc", "--data", "my-export", "--out", "localizer", *small, *as_street)
    names = follow("docs/python.md", None)
    assert names["boxes"].shape == (2, 4) and "mAP" in names["scores"].summary
    assert detection.Detector.load("tuned.safetensors").classes == names["detector"].classes


def test_the_example_backbone_runs(monkeypatch):
    builders = {}
    monkeypatch.setattr(backbones, "register", builders.__setitem__)
    (code,) = (code for language, code in BLOCK.findall((ROOT / "docs/backbones.md").read_text()))
    exec(code, {})
    assert min(backbones.count(builders["tiny"](3, False), 64)) > 0


class Built(Exception):
    pass


@cache
def parser_of(module):
    def stop(parser, *_):
        raise Built(parser)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Built) as built:
        patch.setattr(argparse.ArgumentParser, "parse_args", stop)
        import_module(module).main(["--help-all"])
    return built.value.args[0]


def command_parser(command):
    return parser_of(f"resight_tools.{command.replace('-', '_')}")


@every_page
def test_flags_exist_and_commands_take_theirs(page):
    text = page.read_text()
    helps = [command_parser(command).format_help() for command in main.COMMANDS]
    for line in re.findall(r"(?:python -m |(?:^|(?<=`))resight (?=[a-z]))[^`\n]+", text, re.MULTILINE):
        words = shlex.split(line, comments=True)
        if words[0] == "resight":
            command_parser(words[1]).parse_args(words[2:])
        else:
            source = ROOT / words[2].replace(".", "/")
            source = (source / "speed.py" if source.is_dir() else source.with_suffix(".py")).read_text()
            helps += [f"--{name.replace('_', '-')}" for name in re.findall(r"^    (\w+): ", source, re.MULTILINE)]
    assert set(FLAG.findall(text)) - set(FLAG.findall(" ".join(helps))) - FLAGS_OF_OTHERS == set()


def test_the_papers_commands_parse_and_name_every_recipe():
    text = BLOCK.sub("", (ROOT / "docs/papers.md").read_text())
    recipes = {name for task in ("classification", "detection", "localization") for name in shipped_recipes(task)}
    commands = re.findall(r"`((?:train-\w+|evaluate) --[^`]+)`", text)
    for name, *words in map(shlex.split, commands):
        command_parser(name).parse_args([*words, "--data", "DATA", "--out", "OUT"])
    assert commands and set(re.findall(r"--config (\w+)", text)) <= recipes
    assert recipes - set(re.findall(r"\w+", text)) == {"modern_cifar", "modern_imagenet"}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_and_anchors_exist(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.is_file(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


@every_page
def test_source_files_and_python_names_exist(page):
    text = page.read_text()
    for path in re.findall(rf"`((?:{PACKAGES}|benchmarks|configs|tests|tools)/[\w./]*)`", text):
        assert (ROOT / path).exists(), path
    for name in re.findall(rf"`((?:{PACKAGES})(?:\.\w+)+)", text):
        assert pkgutil.resolve_name(name), name


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in readme] == ["README.md"]
