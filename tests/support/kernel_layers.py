"""The three passes of a convolution, and normalisation, in float64 NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def _windows(image, size, pad):
    padded = np.pad(image.astype(np.float64), [(0, 0), (0, 0), *((p, p) for p in pad)])
    return sliding_window_view(padded, size, axis=(2, 3))


def forward(x, filters, pad):
    return np.einsum("nchwrs,kcrs->nkhw", _windows(x, filters.shape[2:], pad), filters, optimize=True)


def backward_data(gradient, filters, pad):
    """Each tap scatters its share of the gradient, so this owes nothing to the kernels' flipped filters."""
    (n, _, height, width), (_, c, rows, columns) = gradient.shape, filters.shape
    padded = np.zeros((n, c, height + rows - 1, width + columns - 1))
    for r, s in np.ndindex(rows, columns):
        share = np.einsum("nkhw,kc->nchw", gradient.astype(np.float64), filters[:, :, r, s], optimize=True)
        padded[:, :, r : r + height, s : s + width] += share
    return padded[:, :, pad[0] : padded.shape[2] - pad[0], pad[1] : padded.shape[3] - pad[1]]


def backward_weights(x, gradient, size, pad):
    return np.einsum("nchwrs,nkhw->kcrs", _windows(x, size, pad), gradient, optimize=True)


def normalised(y, scale, shift, epsilon, over):
    """The result, the mean and the biased variance."""
    axes = (0, 2, 3) if over == "batch" else (2, 3)
    mean, variance = y.mean(axes, keepdims=True), y.var(axes, keepdims=True)
    result = (y - mean) / np.sqrt(variance + epsilon) * scale[:, None, None] + shift[:, None, None]
    return result, mean.squeeze(axes), variance.squeeze(axes)


def expected(layer, inputs):
    """A `KernelLayer`'s outputs."""
    if layer.direction == "backward-data":
        return [backward_data(*inputs, layer.pad)]
    if layer.direction == "backward-weights":
        return [backward_weights(*inputs, layer.size, layer.pad)]
    y = forward(*inputs[:2], layer.pad) + (inputs[2][:, None, None] if layer.bias else 0)
    return normalised(y, *inputs[-2:], layer.epsilon, layer.normalise) if layer.normalise else [y]


def random_inputs(layer, seed=0):
    generator = np.random.default_rng(seed)
    shapes = [argument.view.shape for argument in layer.arguments if argument.role == "input"]
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def relative_error(result, reference):
    assert result.shape == reference.shape
    return np.abs(result - reference).max() / max(np.abs(reference).max(), 1e-30)
