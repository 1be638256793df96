"""Random convolutions for CPU kernels, and their results in float64."""

import numpy as np
from support.kernels import channels_last, run_kernel

from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.sizes import at_sizes
from slicewright.schedules.workloads import Epilogue, Operation, TensorType, View, Window
from slicewright.targets.cpu import INSTRUCTION_SETS, runs_here

RUNNABLE = [isa for isa in INSTRUCTION_SETS.values() if runs_here(isa)]


def convolution(isa, image, filters, window=Window(), groups=1, residual=False, planar=False, gap=0):  # noqa: B008
    """With a bias and a Relu, and perhaps a residual between them."""
    axes = zip(
        image[2:], window.size, window.strides, window.dilations, window.pads, window.pads[2:], strict=False
    )
    shape = (image[0], filters, *((n + a + b - (r - 1) * d - 1) // s + 1 for n, r, s, d, a, b in axes))
    steps = (
        [("Add", (0, 1)), ("Add", (3, 2)), ("Relu", (4,))] if residual else [("Add", (0, 1)), ("Relu", (2,))]
    )
    operations = tuple(Operation(op, inputs, (TensorType(shape),)) for op, inputs in steps)
    epilogue = Epilogue(("channel", "full") if residual else ("channel",), operations)
    source = View.dense(TensorType(image)) if planar else channels_last(image, gap=gap)
    residuals = (channels_last(shape, gap=3),) * residual
    return Convolution(source, channels_last(shape, gap=gap), isa.lanes, window, groups, epilogue, residuals)


def random_convolution(rng, isa, channels, filters, groups=1, strides=(1, 2), dilations=(1,), planar=False):
    size, stride, dilation = (
        tuple(rng.choice(x, 2).tolist()) for x in ((1, 2, 3, 3, 3, 5), strides, dilations)
    )
    extents = [(r - 1) * d + 1 + int(rng.integers(14)) for r, d in zip(size, dilation, strict=True)]
    window = Window(size, stride, dilation, tuple(rng.integers(3, size=4).tolist()))
    image = (int(rng.integers(1, 3)), channels, *extents)
    return convolution(
        isa, image, filters, window, groups, bool(rng.integers(2)), planar, int(rng.integers(3))
    )


def windows(conv, image, fill=0.0):
    """[batch, channel, row, column, window's row, window's column]."""
    window, (top, left, _, _) = conv.window, conv.window.pads
    padded = np.pad(
        image, [(0, 0), (0, 0), (top, conv.reach[0]), (left, conv.reach[1])], constant_values=fill
    )
    rows, columns = (
        np.arange(count)[:, None] * stride + np.arange(size) * dilation
        for count, size, stride, dilation in zip(
            conv.output.shape[2:], window.size, window.strides, window.dilations, strict=True
        )
    )
    return padded[:, :, rows[:, None, :, None], columns[None, :, None, :]].astype(np.float64)


def run_and_expect(kernel, conv, isa, output=None, sizes=()):
    """What the kernel gives on seeded operands, and what `conv` gives in float64."""
    conv, rng = at_sizes(conv, sizes), np.random.default_rng(0)
    shapes = conv.source.shape, (conv.output.shape[1], conv.group_channels, *conv.window.size)
    image, filters, bias, residual = (
        rng.standard_normal(shape, np.float32)
        for shape in (*shapes, conv.output.shape[1:2], conv.output.shape)
    )
    operands = [(image, conv.source), filters, bias, *((residual, view) for view in conv.residuals)]
    (found,) = run_kernel(kernel, isa, operands, [output or conv.output], sizes)
    parts = zip(np.split(windows(conv, image), conv.groups, 1), np.split(filters, conv.groups), strict=True)
    sums = np.concatenate([np.einsum("nchwrs,kcrs->nkhw", *pair, optimize=True) for pair in parts], 1)
    return found, np.maximum(sums + bias[:, None, None] + residual * len(conv.residuals), 0)


def error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max() if expected.size else 0.0
