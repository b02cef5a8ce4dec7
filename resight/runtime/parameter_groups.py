"""How a module says which of its layers learn differently from the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn


class ParameterGroups(NamedTuple):
    """What a module's `parameter_groups()` returns, if it has that method. It may lie at any depth of a model."""

    backbone: Sequence[nn.Module] = ()
    """They learn at --backbone-lr. Muon leaves them to AdamW: its updates cost too much for a whole backbone."""
    no_muon: Sequence[nn.Module] = ()
    """Others that Muon leaves to AdamW, such as output layers."""


def declared_parameters(model: nn.Module) -> tuple[set[nn.Parameter], set[nn.Parameter]]:
    """Those of each of the two groups, in the whole model."""
    declared = [module.parameter_groups() for module in model.modules() if hasattr(module, "parameter_groups")]  # type: ignore[operator]
    return (
        {weight for groups in declared for layer in groups.backbone for weight in layer.parameters()},
        {weight for groups in declared for layer in groups.no_muon for weight in layer.parameters()},
    )
