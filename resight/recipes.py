"""Training options from a YAML file, a shipped recipe or a run that is being resumed."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from resight.errors import UserError
from resight.files import read_yaml
from resight.options import BUDGETS, LoopOptions, flag

CONFIG_FILE = "config.yaml"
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
    if values.keys() >= set(FREE_ON_RESUME) - {"resume"}:  # a run wrote it
        values = _with_newer_options(config_type, values)
    if any(name in overrides for name in BUDGETS):
        values = {name: value for name, value in values.items() if name not in BUDGETS}
    if "lr" in overrides:
        values.pop("lr_batch_size", None)
    elif "lr" in values and values.get("lr_batch_size") is None:
        values["lr_batch_size"] = values.get("batch_size")
    try:
        return config_type(**(values | overrides))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def saved_options(run: Path) -> dict[str, Any]:
    """The options that the run in this folder was started with; none if there is no run."""
    return _read_options(run / CONFIG_FILE) if (run / CONFIG_FILE).is_file() else {}


def new_or_resumed[Config: LoopOptions](config: Config) -> Config:
    """Check that the run folder is free or, when resuming, return the options that its run was started with."""
    saved = saved_options(config.out)
    if not (config.resume and saved):
        if saved or any((config.out / name).exists() for name in ("model.safetensors", "best.safetensors")):
            raise UserError(f"{config.out}: already holds a run. Continue it with --resume, or choose another --out.")
        return config
    resumed = type(config)(**(_with_newer_options(type(config), saved) | config.given(*FREE_ON_RESUME)))
    now, before = config.portable(), resumed.portable()
    for name, value in config.given().items():
        if now[name] != before[name] and value not in (None, "auto"):
            raise UserError(
                f"{config.out / CONFIG_FILE}: the run was started with {flag(name)} {before[name]}, not {now[name]}. "
                "Leave that option out, or start a new run with --weights set to this run's model."
            )
    return resumed


def _with_newer_options(config_type: type[LoopOptions], saved: dict[str, Any]) -> dict[str, Any]:
    """An option that is newer than a run takes its field's default, which is how the run began. None is left to fit."""
    fields = config_type.model_fields.items()
    return {
        name: field.get_default(call_default_factory=True) for name, field in fields if not field.is_required()
    } | saved


def _read_options(path: Path) -> dict[str, Any]:
    document = read_yaml(path) or {}
    if not isinstance(document, dict):
        raise UserError(f"{path}: expected lines of 'option: value'.")
    return {str(name).replace("-", "_"): value for name, value in document.items()}
