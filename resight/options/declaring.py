"""How an option is declared. Flags, YAML keys, `--help` and validation derive from its field."""

from difflib import get_close_matches
from os import PathLike
from os.path import expanduser
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from resight.errors import UserError

Fraction = Annotated[float, Field(ge=0, le=1)]


class Needs:
    """Marks, in `Annotated`, an option of training that has an effect only if another has one of these values."""

    def __init__(self, option: str, *values: str) -> None:
        self.option, self.values = option, values

    def __str__(self) -> str:
        return f"{'a run of' if self.option == 'task' else flag(self.option)} {' or '.join(self.values)}"


class Options(BaseModel):
    """Keyword-only, immutable and checked on construction. A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise UserError(" ".join(self._explain(fault) for fault in error.errors())) from None

    @field_validator("*", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any, info: ValidationInfo) -> Any:
        """Let `data: folder` stand for `data: [folder]`."""
        several = value_type(cls.model_fields[info.field_name or ""].annotation) is tuple
        return (value,) if several and isinstance(value, str | PathLike | int | float) else value

    @field_validator("*")
    @classmethod
    def _home_expanded(cls, value: Any) -> Any:
        """No shell has seen the ~ in a recipe, a Python call or --out=~/run."""
        if isinstance(value, tuple) and value and isinstance(value[0], Path):
            return tuple(map(cls._home_expanded, value))
        return Path(expanduser(value)) if isinstance(value, Path) else value  # noqa: PTH111, which fails on ~nobody

    @classmethod
    def taken_from(cls, values: dict[str, Any]) -> Self:
        """Of those values that this class declares, which are removed from `values`."""
        return cls(**{name: values.pop(name) for name in cls.model_fields if name in values})

    def given(self, *names: str) -> dict[str, Any]:
        """The options that were set, rather than left to their defaults; of `names`, if there are any."""
        return {name: getattr(self, name) for name in names or type(self).model_fields if name in self.model_fields_set}

    def given_beyond(self, group: type["Options"]) -> dict[str, Any]:
        return {name: value for name, value in self.given().items() if name not in group.model_fields}

    def only[Group: Options](self, group: type[Group]) -> Group:
        """The options that `group` declares, as an instance of it."""
        return group(**{name: getattr(self, name) for name in group.model_fields})

    def changed(self, **values: Any) -> Self:
        """A copy with these values, checked like the original."""
        return type(self)(**(self.given() | values))

    def completed(self, **choices: Any) -> Self:
        """A copy with `choices` in place of the defaults. Whatever was set stays."""
        return type(self)(**(choices | self.given()))

    @classmethod
    def _explain(cls, fault: Any) -> str:
        if not fault["loc"]:
            return str(fault["ctx"]["error"])
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            close = get_close_matches(name, cls.model_fields, 1)
            return f"There is no option '{name}'." + (f" Did you mean '{close[0]}'?" if close else "")
        if fault["type"] == "missing" and len(fault["loc"]) == 1:
            return f"{flag(name)} is required."
        return f"{flag(name)}: {fault['msg']}, not {fault['input']!r}."


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def value_type(annotation: Any) -> Any:
    """An annotation's outer type, past `| None` and constraints: bool, tuple, dict, Literal..."""
    origin = get_origin(annotation)
    return value_type(get_args(annotation)[0]) if origin in (Union, UnionType, Annotated) else origin or annotation
