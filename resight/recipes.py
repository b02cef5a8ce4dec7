"""Training options from a YAML file, a shipped recipe or a run that is being resumed."""

import os
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from resight.checkpoints.migrations import migrated_run
from resight.errors import UserError
from resight.files import read_bytes, read_yaml
from resight.options import LoopOptions, flag, model_path
from resight.options.reading import ReadingOptions
from resight.options.training import BUDGETS

CONFIG_FILE, METRICS_FILE, DATA_FILE = "config.yaml", "metrics.jsonl", "fingerprints.msgpack"
FREE_ON_RESUME = ("out", "resume", "device", "precision", "workers", "accumulate", "save_minutes", "tensorboard")


def shipped_recipes(task: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("resight_configs")), task).glob("*.yaml"))}


def from_recipe[Config: LoopOptions](config_type: type[Config], recipe: str | Path, **overrides: Any) -> Config:
    """The options of a YAML file or of a shipped recipe, by name, with `overrides` on top."""
    shipped = shipped_recipes(config_type.task)
    path = Path(recipe) if Path(recipe).is_file() else shipped.get(str(recipe).removesuffix(".yaml"))
    if path is None:
        raise UserError(f"{recipe}: no such file or recipe. The recipes are: {', '.join(shipped)}.")
    values = _read_options(path)
    if stored := migrated_run(values, str(path)):
        values = _of_task(config_type, stored, path)
    if any(name in overrides for name in BUDGETS):
        values = {name: value for name, value in values.items() if name not in BUDGETS}
    # A run lists every option, and an override such as --optimizer can leave some of a recipe's with nothing to do.
    for name, needs in config_type.without_effect(values | overrides).items():
        if stored or needs.option in overrides:
            values.pop(name, None)
    if "lr" in overrides:
        values.pop("lr_batch_size", None)
    elif "lr" in values and values.get("lr_batch_size") is None:
        values["lr_batch_size"] = values.get("batch_size")
    try:
        return config_type(**(values | overrides))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def saved_options(run: Path) -> dict[str, Any]:
    """The options that the run in this folder was started with, and its "task"; none if there is no run."""
    path = run / CONFIG_FILE
    return (path.is_file() and migrated_run(_read_options(path), str(path))) or {}


def reading_of_run(model: Any, data: str | os.PathLike[str]) -> dict[str, Any]:
    """The options with which a model's run read this data. Other data, or a model outside its run, has none."""
    first = model[0] if type(model) in (list, tuple) and model else model
    source = getattr(first, "source", first)
    if not (isinstance(source, str | os.PathLike) and (model_path(os.fspath(source)).parent / DATA_FILE).is_file()):
        return {}
    saved, path = saved_options(model_path(os.fspath(source)).parent), Path(data).expanduser().resolve()
    roots = saved.get("data", [])
    if not any(map(path.is_relative_to, roots if isinstance(roots, list) else [roots])):
        return {}
    fields = ReadingOptions.model_fields
    return {name: value for name, value in saved.items() if name in fields and value != fields[name].default}


def resumed[Config: LoopOptions](config: Config) -> Config | None:
    """The options of the run that `config` asks to resume, if there is one."""
    if not (saved := config.resume and saved_options(config.out)):
        return None
    # Whether the files at a new path hold the same data is for their fingerprints to say.
    movable = [name for name in config.given() if config.paths(name)]
    if Path(saved["weights"]).is_absolute() and not Path(saved["weights"]).exists():
        if not model_path(config.weights).is_file():
            raise UserError(f"{saved['weights']}: the run's starting weights are gone. Give their path as --weights.")
        movable.append("weights")
    stored = type(config)(**(_of_task(type(config), saved, config.out) | config.given(*FREE_ON_RESUME, *movable)))
    now, before = config.portable(), stored.portable()
    for name, value in config.given().items():
        if now[name] != before[name] and value not in (None, "auto"):
            raise UserError(
                f"{config.out / CONFIG_FILE}: the run was started with {flag(name)} {before[name]}, not {now[name]}. "
                "Leave that option out, or start a new run with --weights set to this run's model."
            )
    return stored


def _of_task(config_type: type[LoopOptions], stored: dict[str, Any], source: Path) -> dict[str, Any]:
    if (task := stored.pop("task", config_type.task)) != config_type.task:
        raise UserError(f"{source}: is of a {task} run, not of {config_type.task}. Use that task's command.")
    return stored


def _read_options(path: Path) -> dict[str, Any]:
    document = read_yaml(path) or {}
    if not isinstance(document, dict):
        raise UserError(f"{path}: expected lines of 'option: value'.")
    # YAML keeps the last of two lines for one key, and the user may have edited the other.
    lines = yaml.compose(read_bytes(path))
    keys = [str(key.value).replace("-", "_") for key, _ in lines.value] if isinstance(lines, yaml.MappingNode) else []
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise UserError(f"{path}: sets '{twice[0]}' twice. Keep one of the lines.")
    return {str(name).replace("-", "_"): value for name, value in document.items()}
