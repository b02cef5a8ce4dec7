"""The size and cost of a network."""

import math
from contextlib import ExitStack
from itertools import chain

import torch
from torch import Tensor, nn

from backbones.units import ConvUnit


def count(net: nn.Module, size: int) -> tuple[int, int]:
    """Parameters, and the multiply-accumulates of convolutions and linear layers for one `size` × `size` image.

    An auxiliary head has parameters but no MACs: only training runs it. The net may be on any device,
    `meta` included, and is left as it was.
    """
    macs = 0

    def add(module: nn.Module, inputs: object, output: Tensor) -> None:
        nonlocal macs
        layer = module.conv if isinstance(module, ConvUnit) else module
        assert isinstance(layer.weight, Tensor)
        cells = output.shape[1:-1] if isinstance(layer, nn.Linear) else output.shape[2:]
        macs += layer.weight.numel() * math.prod(cells)

    inside_units = {unit.conv for unit in net.modules() if isinstance(unit, ConvUnit)}
    # A batch of no images gives every shape at no cost, many times faster than the meta device does.
    tensors = chain(net.named_parameters(), net.named_buffers())
    blanks = {key: torch.empty(tensor.shape, device="cpu") for key, tensor in tensors}
    with ExitStack() as undo:
        for module in net.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = True  # in which units don't spend time on folding
            if isinstance(module, ConvUnit | nn.Conv2d | nn.Linear) and module not in inside_units:
                undo.enter_context(module.register_forward_hook(add))
        torch.func.functional_call(net, blanks, torch.empty(0, 3, size, size, device="cpu"))
    return sum(parameter.numel() for parameter in net.parameters()), macs
