"""Turns an options class and a function into a command."""

import argparse
import inspect
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

from resight.allocator import keep_freed_memory
from resight.errors import UserError
from resight.options import LoopOptions, Options, flag, value_type
from resight.recipes import from_recipe, saved_options


def run[Config: Options](
    action: Callable[[Config], object],
    config_type: type[Config],
    argv: Sequence[str] | None = None,
    positional: str | None = None,
) -> None:
    """Parse the arguments and call `action`, whose docstring describes the command. A user's mistake exits with 2."""
    values = vars(_parser(config_type, inspect.getdoc(action), positional).parse_args(argv))
    _show_log()
    keep_freed_memory()
    try:
        action(_build(config_type, values))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _build[Config: Options](config_type: type[Config], values: dict[str, Any]) -> Config:
    values = {name: None if value in ("null", ["null"]) else value for name, value in values.items()}
    recipe = values.pop("config", None)
    saved = saved_options(Path(values["out"])) if values.get("resume") and "out" in values else {}
    if saved:  # `train` reads the rest of them
        values.setdefault("data", saved.get("data"))
    if recipe and issubclass(config_type, LoopOptions):
        return from_recipe(config_type, recipe, **values)
    return config_type(**values)


def _parser(config_type: type[Options], description: str | None, positional: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description,
        usage="%(prog)s [options]" + (f" {positional.upper()}..." if positional else ""),
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    if issubclass(config_type, LoopOptions):
        parser.add_argument("--config", help="YAML file of options, or a shipped recipe's name. Flags override it.")
        parser.epilog = "Defaults are fitted to the data and device, and printed. The value null unsets an option."
    pending = dict(config_type.model_fields)
    for owner in config_type.__mro__:
        group = parser.add_argument_group(owner.__doc__)
        for name in inspect.get_annotations(owner):
            if field := pending.pop(name, None):
                arguments = _arguments(field, show_default=not issubclass(config_type, LoopOptions))
                if name == positional:
                    del arguments["action"]
                elif positional and field.annotation == tuple[str, ...]:
                    arguments |= {"nargs": None, "action": "append"}  # or it would swallow the positional arguments
                group.add_argument(name if name == positional else flag(name), **arguments)
    return parser


def _arguments(field: FieldInfo, show_default: bool) -> dict[str, Any]:
    kind, text = value_type(field.annotation), field.description or ""
    if show_default and isinstance(field.default, str | int | float) and kind is not bool:
        text += f" (default: {field.default})"
    arguments: dict[str, Any] = {"help": text.replace("%", "%%")}
    if kind is bool:
        return arguments | {"action": argparse.BooleanOptionalAction}
    if kind is tuple:
        return arguments | {"nargs": "+", "action": "extend"}
    if kind is dict:
        return arguments | {"type": _mapping, "metavar": "YAML"}
    if kind is Literal:
        choices = field.annotation if get_origin(field.annotation) is Literal else get_args(field.annotation)[0]
        return arguments | {"metavar": "|".join(map(str, get_args(choices)))}
    return arguments | {"metavar": {int: "N", float: "X", Path: "PATH"}.get(kind)}


def _mapping(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError("expected YAML such as '{name: value}'") from None


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up on each call, because a progress bar swaps the stream to keep itself below the lines.
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def _show_log() -> None:
    log = logging.getLogger("resight")
    log.handlers = [_Printer()]
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
