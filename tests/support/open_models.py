"""Small models with open sizes, spelled as exporters trace them, and random requests for them."""

import numpy as np
from onnx import TensorProto
from support.models import floats, make_model, node, normal

PADDED = {"pads": [1] * 4}
END = 2**63 - 1


class Net:
    """`net.Op(*operands, **attributes)` adds a node. Operands are names, or else become constants."""

    def __init__(self, **shapes):
        self.shapes, self._nodes, self._weights = shapes, [], {}

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            names = [f"{op}{len(self._nodes)}_{i}" for i in range(outputs)]
            self._nodes.append(node(op, list(map(self._name, operands)), names, name=names[0], **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _name(self, operand):
        if not isinstance(operand, str):
            self._weights[f"c{len(self._weights)}"] = np.asarray(operand)
        return operand if isinstance(operand, str) else f"c{len(self._weights) - 1}"

    def weight(self, *shape):
        return normal(*shape, seed=len(self._weights)) / np.float32(np.prod(shape[1:]) ** 0.5)

    def size(self, tensor, axis):
        return self.Gather(self.Shape(tensor), axis)

    def shape(self, *sizes):
        return self.Concat(*(self.Unsqueeze(n, [0]) if isinstance(n, str) else [n] for n in sizes), axis=0)

    def returning(self, *outputs):
        examples = self.inputs(dict.fromkeys(self.symbols, 1))
        self.model = make_model(self._nodes, examples, self._weights, list(outputs), shapes=self.shapes)
        return self

    @property
    def symbols(self):
        return list(dict.fromkeys(n for shape in self.shapes.values() for n in shape if isinstance(n, str)))

    def inputs(self, sizes):
        """An input named `ids` is integers. The others are floats."""
        arrays = {name: normal(*(sizes.get(n, n) for n in shape)) for name, shape in self.shapes.items()}
        return {name: (abs(x) * 5 % 9).astype(np.int64) if name == "ids" else x for name, x in arrays.items()}

    def draw(self, rng):
        """Sizes that are often 0, 1 or a multiple of 4."""
        sizes = {
            name: int(rng.choice([0, 1, 1, 2, 3, 4, 4, 8, 12, 20, *rng.integers(5, 40, 4)]))
            for name in self.symbols
        }
        sizes = {name: size % 5 if name == "n" else size for name, size in sizes.items()}
        return sizes | ({"total": sizes["past"] + sizes["new"]} if "total" in sizes else {})


def unet():
    net = Net(x=["n", 3, "h", "w"])
    top = net.Relu(net.Conv("x", net.weight(16, 3, 3, 3), **PADDED))
    middle = net.Relu(
        net.Conv(net.MaxPool(top, kernel_shape=[2, 2], strides=[2, 2]), net.weight(16, 16, 3, 3), **PADDED)
    )
    low = net.Conv(middle, net.weight(16, 1, 3, 3), group=16, strides=[2, 2], **PADDED)
    middle = net.Add(middle, net.Resize(low, "", floats(1, 1, 2, 2), mode="nearest"))
    up = net.ConvTranspose(middle, net.weight(16, 8, 2, 2), strides=[2, 2])
    return net.returning(net.Conv(net.Concat(top, up, axis=1), net.weight(2, 24, 1, 1)))


def decoder():
    """One layer with a cache, a causal mask made of ranges, and a table of 32 positions."""
    net = Net(ids=["n", "new"], keys=["n", 2, "past", 8], mask=["n", "total"])
    batch, new, past = net.size("ids", 0), net.size("ids", 1), net.size("keys", 2)
    total = net.Add(past, new)
    positions = net.Range(past, total, 1)
    x = net.Add(
        net.Gather(net.weight(9, 16), "ids"), net.Slice(net.weight(32, 16), net.shape(past), net.shape(total))
    )
    x = net.LayerNormalization(x, net.weight(16))
    heads = net.Transpose(
        net.Reshape(net.MatMul(x, net.weight(16, 16)), net.shape(batch, new, 2, 8)), perm=[0, 2, 1, 3]
    )
    keys = net.Concat("keys", heads, axis=2)
    seen = net.LessOrEqual(net.Range(0, total, 1), net.Unsqueeze(positions, [1]))
    scores = net.Add(net.MatMul(heads, net.Transpose(keys, perm=[0, 1, 3, 2])), net.Unsqueeze("mask", [1, 2]))
    mixed = net.MatMul(net.Softmax(net.Where(seen, scores, floats(-1e9))), keys)
    return net.returning(
        net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), net.shape(batch, new, 16)), keys
    )


def detector_tail():
    """Sizes that depend on data, with layers and shape arithmetic after them."""
    net = Net(x=["boxes", 6])
    hidden = net.MatMul("x", net.weight(6, 20))
    kept = net.Squeeze(net.NonZero(net.Greater(net.Gather("x", 0, axis=1), floats(0))), [0])
    chosen = net.Relu(net.MatMul(net.Gather(hidden, kept), net.weight(20, 8)))
    pairs = net.Reshape(chosen, net.shape(net.Mul(net.size(chosen, 0), 2), 4))
    return net.returning(
        net.Softmax(pairs), net.Concat(net.Slice(hidden, [0], [8], [1]), chosen, axis=0), net.size(kept, 0)
    )


def windows_of_an_image():
    """Pads to a multiple of 4, cuts into windows, and crops again."""
    net = Net(x=["n", "h", "w", 5])
    height, width = net.size("x", 1), net.size("x", 2)
    more = [net.Mod(net.Sub(4, net.Mod(size, 4)), 4) for size in (height, width)]
    padded = net.Pad("x", net.shape(0, 0, 0, 0, 0, *more, 0))
    down, across = (net.Div(net.size(padded, axis), 4) for axis in (1, 2))
    cut = net.Transpose(net.Reshape(padded, net.shape(0, down, 4, across, 4, 5)), perm=[0, 1, 3, 2, 4, 5])
    mixed = net.Softmax(net.Reshape(cut, [-1, 16, 5]), axis=1)
    whole = net.Transpose(net.Reshape(mixed, net.Shape(cut)), perm=[0, 1, 3, 2, 4, 5])
    return net.returning(
        net.Slice(net.Reshape(whole, net.Shape(padded)), [0, 0], net.shape(height, width), [1, 2])
    )


def resizes():
    net = Net(x=["n", 4, "h", "w"])
    small = net.Conv("x", net.weight(4, 4, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER")
    scaled = net.Floor(
        net.Mul(net.Cast(net.Slice(net.Shape(small), [2], [4]), to=TensorProto.FLOAT), floats(1.5))
    )
    sizes = net.Concat(net.Slice(net.Shape(small), [0], [2]), net.Cast(scaled, to=TensorProto.INT64), axis=0)
    return net.returning(
        net.Add("x", net.Resize(small, "", "", net.Shape("x"), mode="linear")),
        net.Resize(small, "", "", sizes, mode="linear", coordinate_transformation_mode="align_corners"),
        net.Resize(small, "", floats(1, 1, 1.5, 3), mode="nearest"),
        net.AveragePool(small, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, **PADDED),
        net.Flatten(net.GlobalAveragePool(small)),
    )


def slices_and_sums():
    net = Net(x=["n", "length", 6])
    length = net.size("x", 1)
    count = net.Cast(length, to=TensorProto.FLOAT)
    ones = net.ConstantOfShape(net.shape(length, 6))
    return net.returning(
        net.Slice("x", [1, -1], [END, -END], [1, 2], [2, -1]),
        net.Slice("x", [-3], [END], [1]),
        net.Slice("x", [-1], [-END], [1], [-1]),
        net.Div(net.ReduceSum("x", [1]), net.Add(count, floats(1))),
        net.ReduceMax(net.Transpose("x", perm=[0, 2, 1]), axes=[1]),
        net.Add(net.Tile("x", [1, 2, 1]), net.Concat(ones, net.Expand(floats(2), net.Shape(ones)), axis=0)),
        net.Mul("x", net.Unsqueeze(net.Range(np.float32(0), count, np.float32(1)), [1])),
        net.Shape("x"),
    )


def sound():
    net = Net(x=["n", 2, "length"])
    x = net.Conv(net.Pad("x", [0, 0, 2, 0, 0, 2], mode="reflect"), net.weight(16, 2, 5), strides=[2])
    x = net.InstanceNormalization(
        net.Conv(net.Relu(x), net.weight(16, 16, 3), pads=[1, 1]), net.weight(16), net.weight(16), epsilon=0.1
    )
    first, second = net.Split(x, axis=1, outputs=2)
    x = net.ConvTranspose(net.Mul(first, net.Sigmoid(second)), net.weight(8, 3, 4), strides=[2], pads=[1, 1])
    return net.returning(x, net.ArgMax(x, axis=2), net.LogSoftmax(x))


def two_inputs():
    """Their sizes have different names, so either may be 1 and broadcast."""
    net = Net(x=["rows", 4], y=["others", 4])
    return net.returning(net.Add("x", "y"))


NETS = [unet, decoder, detector_tail, windows_of_an_image, resizes, slices_and_sums, sound, two_inputs]
