"""A model with every kind of layer that is tuned. Stored records are for it, so it must not change."""

from support.models import floats, make_model, node, normal

_ACTIVATIONS = [
    ("Relu", "", {}),
    ("Clip", " low high", {}),
    ("Clip", " low", {}),
    ("LeakyRelu", "", {"alpha": 0.1}),
    ("HardSigmoid", "", {}),
    ("Gelu", "", {"approximate": "tanh"}),
    ("Pow", " high", {}),
    ("Max", " low", {}),
    ("PRelu", " slopes", {}),
]


def tunable_layers():
    same = {"pads": [1] * 4}
    nodes = [
        node("Conv", "x wide bias", "a", **same),
        node("MaxPool", "a", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "pooled wide", "b", **same),
        node("Add", "b pooled", "residual"),
        node("Conv", "residual wide", "strided", strides=[2, 1], pads=[0, 1, 1, 0]),
        node("Conv", "residual wide", "dilated", dilations=[2, 2]),
        node("Conv", "residual halves", "grouped", group=2),
        node("Conv", "x few", "narrow", **same),
        node("ConvTranspose", "residual wide", "transposed", strides=[2, 2]),
        node("MatMul", "rows matrix", "c"),
        node("Add", "c bias", "dense"),
    ]
    outputs = ["strided", "dilated", "grouped", "narrow", "transposed", "dense"]
    last = "residual"
    for number, (op, operands, attributes) in enumerate(_ACTIVATIONS):
        nodes += [
            node("Conv", f"{last} point", f"p{number}"),
            node(op, f"p{number}{operands}", last := f"q{number}", **attributes),
        ]
    weights = {
        "wide": normal(32, 32, 3, 3),
        "halves": normal(32, 16, 3, 3),
        "few": normal(2, 32, 3, 3),
        "point": normal(32, 32, 1, 1),
        "matrix": normal(48, 32),
        "bias": normal(32),
        "slopes": normal(32, 1, 1),
        "low": floats(0.1)[0],
        "high": floats(3)[0],
    }
    inputs = {"x": normal(1, 32, 24, 24), "rows": normal(20, 48)}
    return make_model(nodes, inputs, weights, [*outputs, last], opset=20)
