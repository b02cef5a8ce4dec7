"""Convolution, bias, sum and ReLU in one pass over memory, through the oneDNN and cuDNN operators inside torch."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn


def can_fuse(x: Tensor) -> bool:
    return (
        (_supported_on_cpu(x.dtype) if x.is_cpu else _pays_on_gpu(x))
        and x.numel() > 0
        and not (torch.jit.is_tracing() or torch.compiler.is_compiling())
    )


def packed(weight: Tensor, conv: nn.Conv2d, input_shape: torch.Size) -> Tensor:
    """The weight in the layout that oneDNN wants for this input, which it otherwise makes on every call."""
    if weight.is_cuda:
        return weight
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *_geometry(conv), list(input_shape))


def fused_conv(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, conv: nn.Conv2d, relu: bool) -> Tensor:
    """ReLU(conv(x) + residual), channels-last, with the stride, padding, dilation and groups of `conv`."""
    x = x.contiguous(memory_format=torch.channels_last)
    if residual is not None:
        residual = residual.to(x.dtype).contiguous(memory_format=torch.channels_last)
    if x.is_cuda:
        return _convolve_on_gpu(x, weight, bias, residual, conv, relu)
    if torch.is_grad_enabled():
        return _FusedConv.apply(x, weight, bias, residual, conv, relu)
    return _convolve(x, weight, bias, residual, conv, relu)


class _FusedConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, conv: nn.Conv2d, relu: bool
    ) -> Tensor:
        out = _convolve(x, weight, bias, residual, conv, relu)
        ctx.conv = conv
        ctx.save_for_backward(x, weight, out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activated = ctx.saved_tensors
        if activated is not None:
            grad = torch.ops.aten.threshold_backward(grad, activated, 0)
        padding, stride, dilation, groups = _geometry(ctx.conv)
        needed = list(ctx.needs_input_grad[:3])
        by_product = needed[1] and not needed[2] and _weight_gradient_is_a_fast_product(weight, ctx.conv)
        needed[1] &= not by_product
        x_grad, weight_grad, bias_grad = torch.ops.aten.convolution_backward(
            grad, x, weight, [len(weight)], stride, padding, dilation, False, [0, 0], groups, needed
        )
        if by_product:
            outputs, inputs = (tensor.permute(0, 2, 3, 1).flatten(0, 2) for tensor in (grad, x))
            weight_grad = (outputs.T @ inputs).view_as(weight)
        return x_grad, weight_grad, bias_grad, grad if ctx.needs_input_grad[3] else None, None, None


def _weight_gradient_is_a_fast_product(weight: Tensor, conv: nn.Conv2d) -> bool:
    """For a wide 1×1 in bf16, a matrix product is up to half as fast again as oneDNN's own kernel."""
    pointwise = (conv.kernel_size, conv.stride, conv.padding, conv.groups) == ((1, 1), (1, 1), (0, 0), 1)
    return pointwise and weight.dtype == torch.bfloat16 and weight.numel() >= 2**18


def _convolve(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, conv: nn.Conv2d, relu: bool) -> Tensor:
    operator = torch.ops.mkldnn._convolution_pointwise
    if residual is None:
        return operator.default(x, weight, bias, *_geometry(conv), "relu" if relu else "none", [], "")
    if residual.shape[2:] == (1, 1):  # torch 2.9 and 2.11 fail on the sum, as one cell has no layout of its own
        out = _convolve(x, weight, bias, None, conv, relu=False).add_(residual)
        return out.relu_() if relu else out
    return operator.binary(x, residual, weight, bias, *_geometry(conv), "add", 1.0, "relu" if relu else None, [], "")


def _convolve_on_gpu(
    x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, conv: nn.Conv2d, relu: bool
) -> Tensor:
    padding, stride, dilation, groups = _geometry(conv)
    if not relu:
        out = torch.conv2d(x, weight, bias, stride, padding, dilation, groups)
        return out if residual is None else out.add_(residual)
    if residual is None:
        return torch.cudnn_convolution_relu(x, weight, bias, stride, padding, dilation, groups)
    return torch.cudnn_convolution_add_relu(x, weight, residual, 1.0, bias, stride, padding, dilation, groups)


def _pays_on_gpu(x: Tensor) -> bool:
    """Not in training, where a GPU waits for Python, and an autograd function would only add to that."""
    has_cudnn = x.is_cuda and torch.backends.cudnn.enabled and torch.version.hip is None
    return has_cudnn and x.dtype != torch.float64 and not torch.is_grad_enabled()


def _geometry(conv: nn.Conv2d) -> tuple[Any, ...]:
    return conv.padding, conv.stride, conv.dilation, conv.groups


@cache
def _supported_on_cpu(dtype: torch.dtype) -> bool:
    on_x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and (
        dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )
