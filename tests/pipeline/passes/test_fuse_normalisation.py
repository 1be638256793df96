"""Conv and InstanceNormalization in a compiled model."""

import json

import numpy as np
from support.kernel_layers import forward, normalised, relative_error
from support.models import assert_matches, make_model, node, normal

import slicewright


def compiled(model, folder):
    """The model, and the names of the layers that have no kernel of their own."""
    bundle = slicewright.compile(model, "cpu", folder / "bundle", strict=True)
    (variant,) = json.loads((bundle / "manifest.json").read_text())["variants"]
    fused = {
        name for name, one in variant["programs"]["cpu"]["choices"].items() if one["algorithm"] == "fused"
    }
    return slicewright.load(bundle), fused


def test_a_norm_fuses_only_where_nothing_else_reads_the_convolution(tmp_path):
    def block(source, name, result):
        return [
            node("Conv", f"{source} w b", f"{name}_conv", pads=[1] * 4),
            node("InstanceNormalization", f"{name}_conv scale shift", result, name=name, epsilon=0.01),
        ]

    nodes = [
        node("Conv", "x first", "start"),
        *block("start", "plain", "a"),
        node("LeakyRelu", "a", "a_active", name="activation", alpha=0.2),
        *block("a_active", "shared", "b_norm"),
        node("Add", "b_norm shared_conv", "c"),
        node("Conv", "c w b", "d0", pads=[1] * 4),
        node("Relu", "d0", "d1"),
        node("InstanceNormalization", "d1 scale shift", "d", name="after_relu"),
        node("Concat", "c d", "y", axis=1),
    ]
    weights = {"first": normal(40, 3, 1, 1), "w": normal(40, 40, 3, 3) / 20, "b": normal(40)}
    weights |= {"scale": normal(40, seed=1), "shift": normal(40, seed=2)}
    inputs = {"x": normal(2, 3, 22, 19)}
    model = make_model(nodes, inputs, weights)
    loaded, fused = compiled(model, tmp_path)
    assert fused == {"plain", "activation", "after_relu"}
    assert_matches(loaded.run(inputs), model, inputs)


def test_a_mean_of_a_thousand_spreads(tmp_path):
    x = normal(2, 32, 30, 30) + np.float32([100, -150])[:, None, None, None]
    filters = np.abs(normal(32, 32, 3, 3)) - np.float32(0.01)  # of one sign, they would be kept off Winograd
    weights = {"w": filters, "b": normal(32), "scale": normal(32), "shift": normal(32)}
    nodes = [node("Conv", "x w b", "c"), node("InstanceNormalization", "c scale shift", name="norm")]
    loaded, fused = compiled(make_model(nodes, {"x": x}, weights), tmp_path)
    exact = forward(x, weights["w"], (0, 0))
    result, mean, variance = normalised(exact, weights["scale"], weights["shift"], 1e-5, "instance")
    assert fused == {"norm"} and (np.abs(mean) > 1000 * np.sqrt(variance)).all()
    assert relative_error(loaded.run({"x": x})["y"], result) < 1e-4
