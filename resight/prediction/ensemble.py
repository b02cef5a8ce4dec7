"""The models of an ensemble, for any task."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from resight.errors import UserError


class Member[Network, Settings](NamedTuple):
    network: Network
    options: Settings
    """How this model is shown an image: members may differ in their sizes."""
    columns: list[int]
    """For each of the ensemble's classes, its index among this network's."""


def members_of[Network, Settings](
    models: Sequence[tuple[Network, Settings, Sequence[str]]],
    match: Callable[[Sequence[str], Sequence[str]], Iterable[int | None]],
    sources: Sequence[str] = (),
) -> list[Member[Network, Settings]]:
    """From each model's network, options and classes. The ensemble's classes are the first one's, matched by name."""
    members, names = [], sources or [f"Model {number + 1}" for number in range(len(models))]
    for name, (network, options, classes) in zip(names, models, strict=True):
        columns = [-1 if column is None else int(column) for column in match(models[0][2], classes)]
        if sorted(columns) != list(range(len(classes))):
            raise UserError(f"{name}: has other classes than {names[0]}. An ensemble needs the same in all.")
        members.append(Member(network, options, columns))
    return members
