"""The size and cost of a network."""

import math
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

    modes = {module: module.training for module in net.modules()}
    inside_units = {unit.conv for unit in modes if isinstance(unit, ConvUnit)}
    hooks = [
        module.register_forward_hook(add)
        for module in modes
        if isinstance(module, ConvUnit | nn.Conv2d | nn.Linear) and module not in inside_units
    ]
    # A batch of no images gives every shape at no cost, many times faster than the meta device does.
    tensors = chain(net.named_parameters(), net.named_buffers())
    blanks = {key: torch.empty(tensor.shape, device="cpu") for key, tensor in tensors}
    try:
        for module in modes:
            module.training = True  # in which units don't spend time on folding
        torch.func.functional_call(net, blanks, torch.empty(0, 3, size, size, device="cpu"))
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    return sum(parameter.numel() for parameter in net.parameters()), macs
