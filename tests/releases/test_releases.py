"""Files that earlier releases wrote open with the same outputs, and their runs resume. `write.py` made them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from resight.checkpoints import migrations
from resight.errors import UserError
from resight.recipes import from_recipe, saved_options
from tests.releases.write import outputs, tasks

FOLDER = Path(__file__).parent
RUNS = [Path(release, name) for release in ("0.1.0", "0.3.0") for name in tasks(release)]


@pytest.fixture(autouse=True)
def beside_the_data(monkeypatch):
    monkeypatch.chdir(FOLDER)


def package_of(run):
    return tasks(run.parts[0])[run.parts[1]][0]


def expected(run, key):
    return json.loads((run / "expected.json").read_text())[key]


@pytest.mark.parametrize("model", sorted(str(path.relative_to(FOLDER)) for path in FOLDER.glob("*/*/model.*")))
def test_a_model_gives_the_outputs_that_it_gave(model):
    run = Path(model).parent
    found, before = outputs(package_of(run), model), expected(run, "outputs")
    assert found.pop("labels", None) == before.pop("labels", None)
    for name, values in before.items():
        np.testing.assert_allclose(found[name], values, atol=0.05 if name == "boxes" else 1e-4)


@pytest.mark.parametrize("run", RUNS, ids=str)
def test_a_run_ends_with_the_losses_that_its_release_gave(run, tmp_path):
    package = package_of(run)
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    history = package.train(package.TrainConfig(data=saved_options(run)["data"], out=tmp_path, resume=True)).history
    assert [line["loss"] for line in history if "loss" in line] == pytest.approx(expected(run, "losses"), rel=1e-3)


@pytest.mark.parametrize("run", RUNS, ids=str)
def test_an_old_run_leaves_no_option_to_todays_defaults(run):
    open_options = package_of(run).TrainConfig.model_fields.keys() - saved_options(run).keys()
    assert open_options == {"resume"}, "Add a line to ADDED_OPTIONS in resight/checkpoints/migrations.py."


def test_the_options_of_another_tasks_run_are_refused():
    with pytest.raises(UserError, match="is of a detection run, not of localization"):
        from_recipe(package_of(Path("0.1.0/localizer")).TrainConfig, "0.1.0/fpn/config.yaml")


def test_a_line_in_a_table_reaches_only_older_files_of_its_task(monkeypatch):
    monkeypatch.setattr(migrations, "ADDED_OPTIONS", [(2, "new", "old", migrations.In.DETECTOR_OUTPUT)])
    monkeypatch.setattr(migrations, "RENAMED_TENSORS", [(2, "detection", "^a", "b")])

    def migrated(version, task, part):
        description, tensors = migrations.migrated_model(
            {"format_version": version, "task": task, part: {}}, {"a": 0}, ""
        )
        return description[part], tensors

    assert migrated(1, "detection", "output") == ({"new": "old"}, {"b": 0})
    assert migrated(3, "detection", "output") == migrated(1, "localization", "search") == ({}, {"a": 0})
