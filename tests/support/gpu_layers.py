"""Heavy layers with seeded operands and their results in float64, for the GPU kernels' tests."""

import itertools
from dataclasses import dataclass

import numpy as np
from support.gpu import run_kernel
from support.models import normal

from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.spec import opencl_spec
from slicewright.schedules.workloads import (
    Conv,
    ConvTranspose,
    Dense,
    Epilogue,
    MatMul,
    Operation,
    TensorType,
    View,
)


def view_of(shape, last=True, dtype="float32"):
    return View.dense(TensorType(shape, dtype), (0, 2, 3, 1) if last and len(shape) == 4 else None)


def residual_epilogue(shape):
    """Bias, a residual, a factor and ReLU."""
    made = (TensorType(shape),)
    steps = ("Add", (0, 1)), ("Add", (4, 2)), ("Mul", (5, 3)), ("Relu", (6,))
    return Epilogue(("channel", "full", 0.1), tuple(Operation(op, inputs, made) for op, inputs in steps))


@dataclass
class Layer:
    """`plain` is the result before the epilogue."""

    workload: object
    operands: list  # the first two
    plain: np.ndarray
    last: bool = True  # whether images lie channels last
    dtype: str = "float32"  # in which tensors lie

    def views(self):
        output = view_of(self.plain.shape, self.last, self.dtype)
        inputs = [view_of(array.shape, self.last, self.dtype) for array in self.operands]
        return [*inputs, output, output, output], [output]

    def choose(self, spec=None, largest_tile=0):
        return choose_kernel(self.workload, *self.views(), spec or opencl_spec(), largest_tile)

    def check(self, kernel=None, language="opencl", tolerance=3e-6):
        inputs, outputs = self.views()
        axis = 1 if isinstance(self.workload, Conv | ConvTranspose) else -1
        bias, residual = normal(self.plain.shape[axis], seed=3), normal(*self.plain.shape, seed=4)
        first, second = self.operands
        second = (second, inputs[1]) if isinstance(self.workload, MatMul) else second
        given = [(first, inputs[0]), second, bias, (residual, inputs[3]), np.float32([0.1])]
        (found,) = run_kernel(kernel or self.choose().kernel, given, outputs, language)
        summed = self.plain + (bias[:, None, None] if axis == 1 else bias) + residual
        error = np.abs(found - np.maximum(0.1 * summed, 0)).max() / np.abs(0.1 * summed).max()
        assert error <= tolerance


def _taps(window, grid):
    """Each tap with the slices of the padded image that it meets."""
    for tap in itertools.product(*map(range, window.size)):
        spans = zip(tap, window.dilations, window.strides, grid, strict=True)
        yield (
            tap,
            [
                slice(at * dilation, at * dilation + (n - 1) * step + 1, step)
                for at, dilation, step, n in spans
            ],
        )


def windows(x, window, fill=0.0):
    """For each tap, the input under it at every output position."""
    top, left, bottom, right = window.pads
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    spans = zip(padded.shape[2:], window.size, window.dilations, window.strides, strict=True)
    grid = [(extent - (size - 1) * dilation - 1) // step + 1 for extent, size, dilation, step in spans]
    return {tap: padded[:, :, rows, columns] for tap, (rows, columns) in _taps(window, grid)}


def conv(shape, channels, window, groups=1, last=True):
    x, w = normal(*shape), normal(channels, shape[1] // groups, *window.size, seed=1)
    total = 0
    for (r, s), under in windows(x, window).items():
        grouped = under.reshape(shape[0], groups, -1, *under.shape[2:])
        total += np.einsum("ngchw,gkc->ngkhw", grouped, w[:, :, r, s].reshape(groups, channels // groups, -1))
    plain = total.reshape(shape[0], channels, *total.shape[3:])
    return Layer(
        Conv(shape, plain.shape, window, groups, residual_epilogue(plain.shape)), [x, w], plain, last
    )


def conv_transpose(shape, channels, window, output, last=True):
    x, w = normal(*shape), normal(shape[1], channels, *window.size, seed=1)
    full = np.zeros((shape[0], channels, 100, 100))
    for (r, s), (rows, columns) in _taps(window, shape[2:]):
        full[:, :, rows, columns] += np.einsum("nchw,ck->nkhw", x.astype(float), w[:, :, r, s])
    plain = full[:, :, window.pads[0] :, window.pads[1] :][:, :, : output[0], : output[1]]
    return Layer(
        ConvTranspose(shape, plain.shape, window, residual_epilogue(plain.shape)), [x, w], plain, last
    )


def dense(shape, features, last=False):
    x, w = normal(*shape), normal(shape[-1], features, seed=1)
    plain = x.astype(float) @ w
    return Layer(Dense(shape, plain.shape, residual_epilogue(plain.shape)), [x, w], plain, last)


def matmul(left, right, last=False):
    a, b = normal(*left), normal(*right, seed=1)
    plain = a.astype(float) @ b
    return Layer(MatMul(left, right, plain.shape, residual_epilogue(plain.shape)), [a, b], plain, last)
