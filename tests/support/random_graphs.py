"""Seeded random networks that mix what the CPU's layouts, views and arena must agree on."""

import math
import random

import numpy as np
from support.models import floats, ints, make_model, node, reference

_CHANNELS = (1, 3, 4, 7, 8, 16, 20, 32, 48)
_LARGEST = 40_000  # elements of a tensor


def random_graph(seed, steps=12):
    """(model, inputs). Every tensor that nothing reads is an output, and so are a few others."""
    graph = _Graph(seed)
    while len(graph.nodes) < steps:
        step = graph.random.choices(list(_STEPS), list(_STEPS.values()))[0]
        step(graph, graph.pick(4 if step in _ON_IMAGES else None))
    read = {name for item in graph.nodes for name in item.input}
    made = [name for item in graph.nodes for name in item.output]
    outputs = [name for name in made if name not in read or graph.random.random() < 0.1]
    return make_model(graph.nodes, graph.inputs, graph.weights, outputs, opset=22), graph.inputs


class _Graph:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.choose, self.between = self.random.choice, self.random.randint
        self.nodes, self.weights = [], {}
        shape = self.choose((1, 1, 2, 3)), self.choose(_CHANNELS), self.between(4, 18), self.between(4, 18)
        self.inputs = {"x": self.normal(shape)}
        self.values = dict(self.inputs)

    def normal(self, shape, terms=1):
        return np.asarray(self.numbers.standard_normal(shape) / math.sqrt(terms), np.float32)

    def pick(self, rank=None):
        """Mostly a recent tensor, so that the graph is deep as well as branched."""
        names = [name for name, value in self.values.items() if rank in (None, value.ndim)]
        return names[-1] if self.random.random() < 0.6 else self.choose(names)

    def shape(self, name):
        return self.values[name].shape

    def weight(self, shape, terms=1):
        """Often one that another layer has too."""
        name = f"w{shape}{self.between(0, 1)}"
        self.weights.setdefault(name, self.normal(shape, terms))
        return name

    def add(self, op, *operands, **attributes):
        """The result's name, or the first run-time operand's if the result would be empty or too large."""
        name = f"{op}{len(self.nodes)}"
        names = [item if isinstance(item, str) else f"{name}.{i}" for i, item in enumerate(operands)]
        given = {key: item for key, item in zip(names, operands, strict=True) if not isinstance(item, str)}
        added = node(op, names, [name], **attributes)
        inputs = {key: self.values[key] for key in names if key in self.values}
        model = make_model([added], inputs, self.weights | given, [name], opset=22)
        value = reference(model, inputs)[name]
        if not 0 < value.size <= _LARGEST:
            return next(iter(inputs))
        self.nodes.append(added)
        self.weights |= given
        self.values[name] = value
        return name

    def window(self, x, largest):
        """Attributes of a window that fits the padded image."""
        size, dilations, pads = [], [], [0] * 4
        for axis, extent in enumerate(self.shape(x)[2:]):
            taps = self.between(1, min(largest, extent))
            size.append(taps)
            dilations.append(self.choose((1, 1, 2)) if 2 * taps <= extent else 1)
            pads[axis::2] = self.between(0, taps - 1), self.between(0, taps - 1)
        strides = [self.choose((1, 1, 2, 3)) for _ in size]
        return {"kernel_shape": size, "strides": strides, "dilations": dilations, "pads": pads}


def _conv(g, x):
    channels = g.shape(x)[1]
    groups = g.choose([1, 1, channels, g.choose([n for n in (1, 2, 3, 4, 8) if channels % n == 0])])
    filters = g.choose((channels, groups * g.choose(_CHANNELS if groups == 1 else (1, 2, 5))))
    plain = [{"kernel_shape": [k, k], "pads": [k // 2] * 4} for k in (1, 3, 3)]
    window = g.choose([*plain, g.window(x, 5), g.window(x, 5)])
    shape = (filters, channels // groups, *window["kernel_shape"])
    bias = [g.weight((filters,))] * g.between(0, 1)
    y = g.add("Conv", x, g.weight(shape, math.prod(shape[1:])), *bias, group=groups, **window)
    g.choose((_activation, _combine, _halve, _concat, lambda *_: None))(g, y)


def _conv_transpose(g, x):
    channels, window = g.shape(x)[1], g.window(x, 4)
    groups = g.choose((1, 1, 1, channels))
    each = g.choose(_CHANNELS[:6]) if groups == 1 else 1
    window["pads"] = [pad // 2 for pad in window["pads"]]
    extra = [g.between(0, stride - 1) for stride in window["strides"]]
    filters = g.weight((channels, each, *window["kernel_shape"]), channels // groups)
    bias = [g.weight((each * groups,))] * g.between(0, 1)
    g.add("ConvTranspose", x, filters, *bias, group=groups, output_padding=extra, **window)


def _block(g, x):
    """A residual block, whose sum may be written over its input."""
    channels = g.shape(x)[1]
    y = x
    for k in g.choose(((1,), (3,), (1, 3), (3, 1))):
        filters = g.weight((channels, channels, k, k), channels * k * k)
        y = g.add("Conv", y, filters, pads=[k // 2] * 4)
    g.add("Relu", g.add("Add", y, x))


def _halve(g, x):
    if min(g.shape(x)[2:]) >= 2:
        g.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])


def _pool(g, x):
    window = g.window(x, 3) | {"ceil_mode": g.between(0, 1)}
    match g.between(0, 4):
        case 0:
            g.add("Mul", x, g.add("Sigmoid", g.add(g.choose(("GlobalAveragePool", "GlobalMaxPool")), x)))
        case 1 | 2:
            g.add("MaxPool", x, **window)
        case _:
            g.add("AveragePool", x, count_include_pad=g.between(0, 1), **window)


def _enlarge(g, x):
    if g.between(0, 1):
        g.add("Resize", x, "", floats(1, 1, 2, g.choose((1, 1.5, 2))), mode=g.choose(("nearest", "linear")))
    else:
        pads = [g.between(0, 2) * (axis % 4 > 0) for axis in range(8)]
        g.add("Pad", x, ints(*pads), mode=g.choose(("constant", "edge")))


def _shuffle(g, x):
    batch, channels, height, width = g.shape(x)
    if channels % 2 == 0:
        y = g.add("Transpose", g.add("Reshape", x, ints(batch, 2, -1, height, width)), perm=[0, 2, 1, 3, 4])
        g.add("Reshape", y, ints(batch, channels, height, width))


def _activation(g, x):
    g.add(g.choose(("Relu", "Tanh", "HardSwish", "LeakyRelu", "Neg")), x)


def _combine(g, x):
    """A residual, or a constant that broadcasts."""
    shape = g.shape(x)
    alike = [name for name in g.values if g.shape(name) == shape and name != x]
    constant = g.weight(tuple(g.choose((1, extent)) for extent in shape))
    g.add(
        g.choose(("Add", "Add", "Mul", "Sub", "Max")), *g.random.sample([x, g.choose([*alike, constant])], 2)
    )


def _concat(g, x):
    shape = g.shape(x)
    axis = g.choose((1, 1, g.between(0, 4))) % len(shape)

    def rest(name):
        return len(g.shape(name)), g.shape(name)[:axis], g.shape(name)[axis + 1 :]

    fitting = [name for name in g.values if rest(name) == rest(x)]
    parts = [x, *g.random.choices([*fitting, *fitting, g.weight(shape)], k=g.between(1, 3))]
    g.random.shuffle(parts)
    if any(part in g.values for part in parts[:1]):
        g.add("Concat", *parts, axis=axis)


def _slice(g, x):
    axis = g.choose((1, g.between(0, 4))) % len(g.shape(x))
    extent, step = g.shape(x)[axis], g.choose((1, 1, 1, 2, -1))
    start, end = g.between(0, extent // 2), g.between(extent // 2 + 1, extent)
    start, end = (start, end) if step > 0 else (end, start)
    g.add("Slice", x, ints(start), ints(end), ints(axis), ints(step))


def _reshape(g, x):
    """Merges two neighbouring axes, splits one, or both."""
    shape = list(g.shape(x))
    if len(shape) > 4 or (len(shape) > 1 and g.between(0, 2)):
        axis = g.between(0, len(shape) - 2)
        shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
    if len(shape) < 3 or g.between(0, 2):
        axis = g.between(0, len(shape) - 1)
        factor = g.choose([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
        shape[axis : axis + 1] = factor, shape[axis] // factor
    g.add("Reshape", x, ints(*shape))


def _transpose(g, x):
    rank = len(g.shape(x))
    g.add("Transpose", x, perm=g.random.sample(range(rank), rank))


def _product(g, x):
    shape = g.shape(x)
    if len(shape) < 2 or g.between(0, 1):
        width = g.choose((shape[-1], *_CHANNELS, 256))
        y = g.add("MatMul", x, g.weight((shape[-1], width), shape[-1]))
    elif g.between(0, 3):
        other = g.choose([name for name in g.values if g.shape(name) == shape])
        swapped = g.add("Transpose", other, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        y = g.add("Mul", g.add("MatMul", x, swapped), np.float32(1 / shape[-1]))
    else:
        y = g.add("MatMul", g.weight((g.choose(_CHANNELS), shape[-2]), shape[-2]), x)
    g.choose((_activation, _combine, _concat, lambda *_: None))(g, y)


def _reduce(g, x):
    shape = g.shape(x)
    axis = g.between(0, len(shape) - 1)
    match g.between(0, 2):
        case 0:
            g.add("Softmax", x, axis=axis)
        case 1:
            g.add("Add", x, g.add(g.choose(("ReduceMean", "ReduceMax")), x, ints(axis)))
        case _ if shape[-1] >= 8:  # fewer values may be nearly equal, which magnifies rounding
            g.add("LayerNormalization", x, g.weight(shape[-1:]), g.weight(shape[-1:]), epsilon=0.01)


_ON_IMAGES = {_conv: 7, _block: 3, _conv_transpose: 2, _pool: 3, _enlarge: 1, _shuffle: 1}
_STEPS = _ON_IMAGES | {
    _combine: 2,
    _concat: 4,
    _slice: 4,
    _reshape: 3,
    _transpose: 3,
    _product: 3,
    _reduce: 2,
}
