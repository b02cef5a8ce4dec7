import os
import pickle

import pytest
import safetensors.torch
import torch

from detection.config import TrainConfig
from resight.checkpoints.model_files import read_model, write_model
from resight.checkpoints.weights import read_weights
from resight.errors import UserError
from resight.options import DeviceOptions
from resight.recipes import from_recipe
from resight.runtime.devices import Runtime


def recipe(tmp_path, text, **overrides):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    return from_recipe(TrainConfig, tmp_path / "mine.yaml", data="d", out="o", **overrides)


def test_a_recipe_as_people_save_it(tmp_path):
    config = recipe(
        tmp_path, "\ufefflr: 1e-3\r\nbatch-size: 8\r\nval_split: 2017\r\nepochs: 3\r\n", minutes=2, batch_size=4
    )
    assert (config.lr, config.lr_batch_size, config.batch_size, config.val_split) == (1e-3, 8, 4, "2017")
    assert (config.epochs, config.minutes) == (None, 2)


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("bach_size: 2", "no option 'bach_size'. Did you mean 'batch_size'"),
        ("lr: -1", "--lr: .*greater than 0"),
        ("lr: .nan", "--lr: .*finite"),
        ("epochs: 2\nminutes: 3", "only one of"),
        ("- 1", "expected lines"),
        ("lr: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (
            "a: &a [0,0,0,0,0,0,0,0,0,0]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 10}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)),
            "aliases",
        ),
    ],
)
def test_a_bad_recipe_names_the_file_and_cause(tmp_path, text, complaint):
    with pytest.raises(UserError, match=f"mine.yaml: .*{complaint}"):
        recipe(tmp_path, text)


@pytest.mark.parametrize("native, expected", [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_precision_needs_native_bf16(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert Runtime.choose(DeviceOptions(device="cpu")).dtype == expected


def test_a_diverged_model_never_replaces_a_good_one(tmp_path):
    path = tmp_path / "model.safetensors"
    write_model(path, {"w": torch.ones(2)}, {"classes": ["猫"]})
    with pytest.raises(UserError, match="diverged"):
        write_model(path, {"w": torch.tensor([1, torch.nan])}, {})
    assert read_model(path).description == {"classes": ["猫"]}


def test_damaged_newer_and_missing_files_are_explained(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "new.safetensors", {"resight": '{"format_version": 99}'})
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "new.safetensors").read_bytes()[:20])
    for name, complaint in {"new": "newer Resight", "cut": "not a whole", "absent": "no such file"}.items():
        with pytest.raises(UserError, match=f"{name}.safetensors: .*{complaint}"):
            read_weights(tmp_path / f"{name}.safetensors")


def test_loading_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "model.pth").write_bytes(pickle.dumps(MakesAFolder(), protocol=2))
    with pytest.raises(UserError, match="could run code"):
        read_weights(tmp_path / "model.pth")
    assert not (tmp_path / "made").exists()
