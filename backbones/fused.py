"""Convolution, bias, sum and ReLU in one pass over memory, through the oneDNN and cuDNN operators inside torch."""

from typing import Any

import torch
from torch import Tensor, nn

from resight.runtime import private


def can_fuse(x: Tensor) -> bool:
    # A GPU in training waits for Python, and an autograd function would only add to that.
    pays = x.is_cpu or (x.is_cuda and torch.backends.cudnn.enabled and not torch.is_grad_enabled())
    recorded = torch.jit.is_tracing() or torch.compiler.is_compiling()
    return pays and not recorded and x.numel() > 0 and private.fuses(x.device.type, x.dtype)


def fused_conv(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, conv: nn.Conv2d, relu: bool) -> Tensor:
    """ReLU(conv(x) + residual), channels-last, with the stride, padding, dilation and groups of `conv`."""
    x = x.contiguous(memory_format=torch.channels_last)
    if residual is not None:
        residual = residual.to(x.dtype).contiguous(memory_format=torch.channels_last)
    if torch.is_grad_enabled():
        return _FusedConv.apply(x, weight, bias, residual, conv, relu)
    return private.convolve(x, weight, bias, residual, conv, relu)


class _FusedConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, conv: nn.Conv2d, relu: bool
    ) -> Tensor:
        out = private.convolve(x, weight, bias, residual, conv, relu)
        ctx.conv = conv
        ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activated = ctx.saved_tensors
        if activated is not None:
            grad = private.relu_gradient(grad, activated)
        needed = list(ctx.needs_input_grad[:3])
        by_product = needed[1] and not needed[2] and _weight_gradient_is_a_fast_product(weight, ctx.conv)
        needed[1] &= not by_product
        x_grad, weight_grad, bias_grad = private.convolution_gradients(grad, x, weight, ctx.conv, needed)
        if by_product:
            outputs, inputs = (tensor.permute(0, 2, 3, 1).flatten(0, 2) for tensor in (grad, x))
            weight_grad = (outputs.T @ inputs).view_as(weight)
        return x_grad, weight_grad, bias_grad, grad if ctx.needs_input_grad[3] else None, None, None


def _weight_gradient_is_a_fast_product(weight: Tensor, conv: nn.Conv2d) -> bool:
    """For a wide 1×1 in bf16, a matrix product is up to half as fast again as oneDNN's own kernel."""
    pointwise = (conv.kernel_size, conv.stride, conv.padding, conv.groups) == ((1, 1), (1, 1), (0, 0), 1)
    return pointwise and weight.dtype == torch.bfloat16 and weight.numel() >= 2**18
