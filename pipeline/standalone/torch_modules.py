"""PyTorch modules whose forward and backward passes are Winograd kernels."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.utils import _pair

from slicewright.pipeline.standalone.torch_kernels import run_pass
from slicewright.schedules.winograd.layer import MOST_ELEMENTS, KernelLayer


class Conv2d(nn.Conv2d):
    """`nn.Conv2d`, with its arguments, parameters and results.

    3x3 and 5x5 filters with stride 1, no dilation and one group run as Winograd kernels on float32 CPU
    tensors. Everything else is left to PyTorch. Each new shape compiles its kernels at its first use.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not _serves(self, input):
            return super().forward(input)
        if input.dim() == 3:
            return self.forward(input[None])[0]
        input, layer = _layer(self, input)
        return _Convolve.apply(layer, input, self.weight, self.bias)


def _serves(conv: nn.Conv2d, input: Tensor) -> bool:
    """Whether the kernels compute what PyTorch would. If not, it runs the layer or raises its own error."""
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    tensors = [tensor for tensor in (input, conv.weight, conv.bias) if tensor is not None]
    if not all(map(_is_plain, tensors)) or input.dim() not in (3, 4):
        return False
    weight, (top, left) = conv.weight, _padding(conv)
    height, width = input.shape[-2] + 2 * top, input.shape[-1] + 2 * left
    return (
        tuple(weight.shape[2:]) in ((3, 3), (5, 5))
        and (conv.stride, conv.dilation, conv.groups) == ((1, 1), (1, 1), 1)
        and input.shape[-3] == weight.shape[1]
        and (conv.bias is None or conv.bias.shape == weight.shape[:1])
        and min(top, left) >= 0
        and min(height, width) >= weight.shape[2]
        and input.shape[:-3].numel() * max(weight.shape[:2]) * height * width <= MOST_ELEMENTS
    )


def _is_plain(tensor: Tensor) -> bool:
    """A dense float32 tensor in host memory, not a stand-in of `torch.func`, `torch.fx` or a subclass."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and (tensor.dtype, tensor.device.type, tensor.layout) == (torch.float32, "cpu", torch.strided)
        and not torch._C._are_functorch_transforms_active()
        and tensor.numel() > 0
    )


def _padding(conv: nn.Conv2d) -> tuple[int, int]:
    if isinstance(conv.padding, str):
        return (conv.weight.shape[2] // 2 * (conv.padding == "same"),) * 2
    pads = _pair(conv.padding)
    return pads[0], pads[-1]


def _layer(conv: nn.Conv2d, input: Tensor) -> tuple[Tensor, KernelLayer]:
    pad = _padding(conv)
    if conv.padding_mode != "zeros":
        input, pad = functional.pad(input, conv._reversed_padding_repeated_twice, conv.padding_mode), (0, 0)
    last = any(one.stride(1) == 1 and not one.is_contiguous() for one in (input, conv.weight))
    shapes = tuple(input.shape), tuple(conv.weight.shape)
    layout: Any = "nhwc" if last else "nchw"
    return input, KernelLayer(*shapes, pad, layout=layout, bias=conv.bias is not None)


def _gradients(
    layer: KernelLayer, input: Tensor, weight: Tensor, gradient: Tensor, needed: tuple[bool, ...]
) -> tuple[Tensor | None, ...]:
    """Of the input, the weight and the bias."""
    # For a second derivative, the backward pass must itself be recorded.
    if torch.is_grad_enabled() or not _is_plain(gradient):
        settings = [1, 1], layer.pad, [1, 1], False, [0, 0], 1
        return torch.ops.aten.convolution_backward(
            gradient, input, weight, weight.shape[:1], *settings, needed
        )
    layer = replace(layer, bias=False, normalise=None)
    if layer.layout == "nhwc":
        gradient = gradient.contiguous(memory_format=torch.channels_last)
    return (
        run_pass(replace(layer, direction="backward-data"), gradient, weight)[0] if needed[0] else None,
        run_pass(replace(layer, direction="backward-weights"), input, gradient)[0] if needed[1] else None,
        gradient.sum((0, 2, 3)) if needed[2] else None,
    )


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: KernelLayer, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(input, weight)
        return run_pass(layer, input, weight, *([] if bias is None else [bias]))[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        return None, *_gradients(ctx.layer, input, weight, gradient, ctx.needs_input_grad[1:])
