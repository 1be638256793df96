"""Small quantised models, and what they compute in NumPy's integers and float64."""

from dataclasses import replace

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from support.convolutions import windows
from support.models import make_model, node, normal

from slicewright.schedules.cpu.integer.ranges import find_ranges
from slicewright.schedules.workloads import Epilogue


def steps(*shape, dtype="int8", seed=0):
    """Any values of the type, which makes many pairs of products pass 16 bits."""
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def exactly(model, inputs):
    """For models of ConvInteger and MatMulInteger."""
    return ReferenceEvaluator(model).run(None, inputs)


def network():
    """Each kind of layer that stays in 8 bits."""
    nodes = [
        node("Conv", "x w0 b0", "a", pads=[1] * 4),
        node("Relu", "a", "r"),
        node("MaxPool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p w1 b1", "d", pads=[1] * 4, group=20),
        node("Conv", "d w2", "e"),
        node("Add", "e p", "f"),
        node("Conv", "f w3 b2", "g", pads=[1] * 4, strides=[2, 2]),
        node("Sigmoid", "g", "gate"),
        node("Mul", "g gate", "h"),
        node("Resize", "h _ double", "i"),
        node("Concat", "i f", "j", axis=1),
        node("ConvTranspose", "j w4", "k", strides=[2, 2]),
        node("AveragePool", "k", "l", kernel_shape=[2, 2], strides=[2, 2]),
        node("GlobalAveragePool", "l", "m"),
        node("Flatten", "m", "n"),
        node("Gemm", "n w5 b3", transB=1),
    ]
    shapes = [(20, 3, 3, 3), (20, 1, 3, 3), (20, 20, 1, 1), (20, 20, 3, 3), (40, 9, 2, 2), (20, 9)]
    weights = {
        f"w{i}": normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for i, shape in enumerate(shapes)
    }
    weights |= {f"b{i}": normal(20, seed=i) / 4 for i in range(4)}
    weights |= {"double": np.array([1, 1, 2, 2], np.float32)}
    inputs = {"x": normal(2, 3, 12, 12)}
    return onnx.shape_inference.infer_shapes(make_model(nodes, inputs, weights)), inputs


def quantise(model, inputs, folder, **options):
    """By ONNX Runtime's static quantiser."""

    class Samples(quantization.CalibrationDataReader):
        waiting = iter([inputs])

        def get_next(self):
            return next(self.waiting, None)

    onnx.save(model, folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "int8.onnx", Samples(), **options)
    return onnx.load(folder / "int8.onnx")


def integer_convolution(conv, dtype, filters, zero):
    """`conv` on an image of `dtype`, storing its sums."""
    return replace(
        conv,
        source=replace(conv.source, dtype=dtype),
        output=replace(conv.output, dtype="int32"),
        epilogue=Epilogue(),
        residuals=(),
        filter_type=filters.dtype.name,
        ranges=find_ranges(filters, zero),
    )


def sums(conv, image, filters, zero):
    centred = windows(conv, image.astype(np.int16) - zero).astype(np.int64)
    parts = zip(np.split(centred, conv.groups, 1), np.split(filters, conv.groups), strict=True)
    return np.concatenate([np.einsum("nchwrs,kcrs->nkhw", *pair, optimize=True) for pair in parts], 1)
