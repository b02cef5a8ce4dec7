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
        conv, needed = ctx.conv, list(ctx.needs_input_grad[:3])
        by_convolution = needed[0] and _input_gradient_is_a_fast_convolution(weight, conv)
        by_product = needed[1] and not needed[2] and _weight_gradient_is_a_fast_product(weight, conv)
        needed[0] &= not by_convolution
        needed[1] &= not by_product
        x_grad = weight_grad = bias_grad = None
        if any(needed):
            dtype = torch.float32 if is_depthwise(conv) and needed[1] else x.dtype  # see `DepthwiseConv`
            inputs = grad.to(dtype), x.to(dtype), weight.to(dtype)
            x_grad, weight_grad, bias_grad = private.convolution_gradients(*inputs, conv, needed)
        if by_convolution:
            x_grad = _input_gradient(grad, x, weight, conv)
        if by_product:
            outputs, cells = (tensor.permute(0, 2, 3, 1).flatten(0, 2) for tensor in (grad, x))
            weight_grad = (outputs.T @ cells).view_as(weight)
        return x_grad, weight_grad, bias_grad, grad if ctx.needs_input_grad[3] else None, None, None


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels == layer.out_channels


class DepthwiseConv(nn.Conv2d):
    """Learns in float32 on a CPU, where oneDNN's bf16 gradients are up to 100 times slower, or wrong if dilated."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.dtype == torch.bfloat16 and torch.is_grad_enabled()):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


def _input_gradient_is_a_fast_convolution(weight: Tensor, conv: nn.Conv2d) -> bool:
    """oneDNN's forward kernels beat its backward ones for strided depthwise layers in bf16, and 1×1s in float32."""
    if weight.dtype == torch.float32:
        return _is_pointwise(conv)
    centred = conv.dilation == (1, 1) and conv.kernel_size == tuple(2 * int(side) + 1 for side in conv.padding)
    return is_depthwise(conv) and centred and conv.stride != (1, 1)


def _input_gradient(grad: Tensor, x: Tensor, weight: Tensor, conv: nn.Conv2d) -> Tensor:
    """The output's gradient, spread over the input's cells, convolved with the transposed kernel."""
    if conv.stride != (1, 1):
        grad, compact = torch.zeros_like(x), grad
        grad[:, :, :: conv.stride[0], :: conv.stride[1]] = compact
    kernel = weight.transpose(0, 1) if conv.groups == 1 else weight.flip(2, 3)
    grad, kernel = (tensor.contiguous(memory_format=torch.channels_last) for tensor in (grad, kernel))
    return private.convolve_unstrided(grad, kernel, conv)


def _is_pointwise(conv: nn.Conv2d) -> bool:
    return (conv.kernel_size, conv.stride, conv.padding, conv.groups) == ((1, 1), (1, 1), (0, 0), 1)


def _weight_gradient_is_a_fast_product(weight: Tensor, conv: nn.Conv2d) -> bool:
    """For a wide 1×1 in bf16, a matrix product is up to half as fast again as oneDNN's own kernel."""
    return _is_pointwise(conv) and weight.dtype == torch.bfloat16 and weight.numel() >= 2**18
