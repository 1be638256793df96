"""The kinds of model that exporters write, from the command line to ONNX Runtime's answer."""

import itertools
import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper
from support.command import slicewright_command
from support.models import assert_matches, floats, ints, make_model, node, normal

import slicewright
from slicewright.pipeline.bundle.manifest import read_manifest


@pytest.fixture
def check(tmp_path):
    def compile_and_run(model, inputs, *flags, **saving):
        """Returns the operators that ran through `ort`. Needing a repair is a failure here."""
        folder = tmp_path / "мои модели"
        folder.mkdir()
        path, bundle, given, results = (folder / name for name in ("a b.onnx", "out", "in.npz", "out.npz"))
        onnx.save(model, path, **saving)
        np.savez(given, **inputs)
        for command in (
            ["compile", path, "-o", bundle, *flags],
            ["run", bundle, "--inputs", given, "-o", results],
        ):
            result = slicewright_command(*command)
            assert result.code == 0, result.stderr
        with np.load(results) as outputs:
            assert_matches(dict(outputs), path, inputs)
        (variant,) = json.loads((bundle / "manifest.json").read_bytes())["variants"]
        assert variant["verification"]["error"] is not None
        assert not variant["verification"]["repairs"]
        layers = [layer for unit in variant["units"] if not unit["native"] for layer in unit["layers"]]
        return {op for layer in layers for op in layer["ops"]}

    return compile_and_run


def side_by_side(x, branches, opset):
    """One model with an output for each (operator, constant operands, attributes), all applied to `x`."""
    nodes, weights = [], {}
    for index, (op, operands, attributes) in enumerate(branches):
        names = ["" if value is None else f"c{index}_{i}" for i, value in enumerate(operands)]
        weights |= {name: value for name, value in zip(names, operands, strict=True) if name}
        nodes.append(node(op, ["x", *names], [f"y{index}"], **attributes))
    return make_model(nodes, {"x": x}, weights, [item.output[0] for item in nodes], opset=opset), {"x": x}


def test_convolution_padding_rules(check):
    same, lower = {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}
    up = [normal(4, 3, 3, 4), normal(3)]
    branches = [
        ("Conv", [normal(5, 4, 2, 4)], lower | {"strides": [2, 3]}),
        ("Conv", [normal(6, 2, 3, 3), normal(6)], {"group": 2, "dilations": [2, 1], "pads": [0, 3, 1, 0]}),
        ("ConvTranspose", up, {"strides": [2, 2], "output_shape": [18, 21]}),
        ("ConvTranspose", up, same | {"strides": [2, 3]}),
        ("ConvTranspose", up, lower | {"strides": [2, 3]}),
        ("ConvTranspose", up, {"strides": [3, 2], "pads": [1, 0, 0, 2], "output_padding": [2, 1]}),
    ]
    assert not check(*side_by_side(normal(2, 4, 9, 10), branches, 11), "--strict")


def test_transposed_convolutions_that_share_filters_or_have_an_absurd_stride(check):
    inputs = {"x": normal(1, 2, 3, 3)}
    nodes = [
        node("ConvTranspose", "x w", "a", strides=[2, 2], pads=[0, 0, 2, 2]),
        node("ConvTranspose", "x w", "b", strides=[2, 2], pads=[1, 1, 1, 1]),
        node("ConvTranspose", "x w", "c", strides=[300, 300]),
    ]
    assert check(make_model(nodes, inputs, {"w": normal(2, 2, 2, 2)}, "a b c"), inputs) == {"ConvTranspose"}


def test_long_runs_of_activations_after_a_product(check):
    """They are fused into the product's kernel, whose compile time must not grow with their nesting."""
    runs = ["Tanh Exp Exp Log Erf Sin Sigmoid HardSwish Gelu", "Mish Selu Softsign Softplus Log Round Sign"]
    nodes, inputs = [], {"x": normal(1, 4)}
    for number, run in enumerate(runs):
        nodes.append(node("MatMul", "x w", f"{number}_0"))
        nodes += [node(op, f"{number}_{i}", f"{number}_{i + 1}") for i, op in enumerate(run.split())]
    assert not check(make_model(nodes, inputs, {"w": normal(4, 16)}, "0_9 1_7", opset=20), inputs, "--strict")


def test_pooling_padding_rules(check):
    window = {"kernel_shape": [3, 2], "strides": [2, 2]}
    rules = [{"auto_pad": "SAME_LOWER"}, {"auto_pad": "SAME_UPPER"}, {"ceil_mode": 1, "pads": [1, 1, 1, 1]}]
    pools = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
    branches = [(op, [], window | rule | more) for rule, (op, more) in itertools.product(rules, pools)]
    branches.append(("MaxPool", [], window | {"dilations": [2, 2], "ceil_mode": 1}))
    assert not check(*side_by_side(normal(1, 3, 8, 7), branches, 12), "--strict")


def test_resize_modes(check):
    scales, sizes = [None, floats(1, 1, 1.4, 0.6)], [None, None, ints(1, 2, 3, 11)]
    places = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
    branches = [
        ("Resize", operands, {"mode": mode, "coordinate_transformation_mode": place})
        for place, (mode, operands) in itertools.product(places, [("nearest", sizes), ("linear", scales)])
    ]
    branches += [("Resize", scales, {"mode": "cubic"}), ("Resize", sizes, {"mode": "linear", "antialias": 1})]
    check(*side_by_side(normal(1, 2, 5, 7), branches, 19))


def test_an_opset_7_network_that_lists_its_weights_as_inputs(check):
    inputs = {"x": normal(1, 3, 6, 6)}
    weights = {"w": normal(4, 3, 1, 1), "variance": floats(1, 2, 3, 4), "v": normal(4), "head": normal(5, 4)}
    nodes = [
        node("Conv", "x w", "a"),
        node("BatchNormalization", "a v v v variance", "b", spatial=1),
        node("Clip", "b", "c", min=0.0, max=6.0),
        node("Upsample", "c", "d", scales=[1.0, 1.0, 2.0, 2.0]),
        node("ReduceMean", "d", "e", axes=[2, 3]),
        node("Squeeze", "e", "f", axes=[2, 3]),
        node("Dropout", "f", "g mask"),
        node("Gemm", "g head one", "h", transB=1),
        node("Softmax", "h"),
    ]
    weights["one"] = floats(1)
    model = make_model(nodes, inputs | weights, weights, opset=7)
    model.ir_version = 3
    assert not check(model, inputs, "--strict")


def test_traced_shape_arithmetic_with_external_data(check):
    """`x.view(x.size(0), 2, x.size(1) // 2, -1).transpose(1, 2)`, then a product."""
    inputs = {"x": normal(3, 6, 2, 2)}
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape zero one", "batch"),
        node("Gather", "shape one", "channels"),
        node("Div", "channels two", "half"),
        node("Concat", "batch two half rest", "target", axis=0),
        node("Reshape", "x target", "groups"),
        node("Transpose", "groups", "shuffled", perm=[0, 2, 1, 3]),
        node("MatMul", "shuffled w"),
    ]
    weights = {"zero": ints(0), "one": ints(1), "two": ints(2), "rest": ints(-1), "w": normal(4, 100)}
    model = make_model(nodes, inputs, weights, shapes={"x": ["n", 6, None, None]})
    assert not check(model, inputs, "--strict", "--input-shape", "x=3,6,2,2", save_as_external_data=True)


def test_odd_names_and_outputs_that_are_inputs_or_constants(check):
    names = ["in.0", "in_0", "serving/x:0", 'a "b" */ %s', "重み"]
    inputs = {name: normal(2, 3, seed=seed) for seed, name in enumerate(names)}
    nodes = [
        node("Sub", names[:2], ["0"], name="main"),
        node("Mul", ["0", names[2]], ["<b>\\n"], name='"); }\n#error'),
        node("Add", ["<b>\\n", names[3]], ["../out"]),
        node("Identity", ["../out"], ["copy"]),
    ]
    outputs = ["../out", "in.0", "anchors", "copy", "0"]
    assert not check(make_model(nodes, inputs, {"anchors": normal(4)}, outputs), inputs, "--strict")


def test_float16_that_would_overflow_or_round_away(check):
    inputs = {"x": (np.abs(normal(1, 32, 40, 40)) * 3000).astype(np.float16)}
    nodes = [node("Conv", "x w", pads=[1] * 4), node("ReduceMean", "x", "mean", axes=[2, 3])]
    weights = {"w": (normal(16, 32, 3, 3) / 40).astype(np.float16)}
    assert not check(make_model(nodes, inputs, weights, "y mean"), inputs, "--strict")


def test_quantised_operators(check):
    inputs = {"x": normal(1, 3, 6, 6)}
    nodes = [
        node("QuantizeLinear", "x step zero", "q"),
        node("DequantizeLinear", "q step zero", "rounded"),
        node("DequantizeLinear", "filters steps", "w", axis=0),
        node("Conv", "rounded w", pads=[1] * 4),
        node("QLinearConv", "q step zero bytes step zero wide zero", "integer"),
    ]
    filters = (normal(2, 3, 3, 3) * 30).astype(np.int8)
    weights = {
        "step": np.float32(0.03),
        "zero": np.uint8(128),
        "steps": floats(0.01, 0.02),
        "filters": filters,
    }
    weights |= {"wide": np.float32(0.2), "bytes": filters.view(np.uint8)}
    assert "Conv" not in check(make_model(nodes, inputs, weights, "y integer"), inputs)


def test_recurrent_layers_between_native_ones(check):
    inputs = {"x": normal(5, 2, 3)}
    nodes = [
        node("MatMul", "x w", "a"),
        node("LSTM", "a lstm_w lstm_r", "b", hidden_size=2, direction="bidirectional"),
        node("Reshape", "b steps", "c"),
        node("GRU", "c gru_w gru_r", ["", "state"], hidden_size=3),
        node("MatMul", "state w"),
    ]
    weights = {
        "w": normal(3, 4),
        "lstm_w": normal(2, 8, 4),
        "lstm_r": normal(2, 8, 2),
        "steps": ints(5, 2, 4),
    }
    weights |= {"gru_w": normal(1, 9, 4), "gru_r": normal(1, 9, 3)}
    assert check(make_model(nodes, inputs, weights, opset=14), inputs) == set()


def test_control_flow_that_reads_outer_tensors(check):
    def value(name, element=1, shape=(2, 3)):
        return helper.make_tensor_value_info(name, element, shape)

    then, otherwise = (
        helper.make_graph([node(op, "a w", "r")], op, [], [value("r")]) for op in ("Add", "Mul")
    )
    body = helper.make_graph(
        [node("Identity", "go", "again"), node("Mul", "state a", "next")],
        "body",
        [value("step", 7, ()), value("go", 9, ()), value("state")],
        [value("again", 9, ()), value("next")],
    )
    inputs = {"x": normal(2, 3), "flag": np.array(False), "count": np.array(3)}
    nodes = [
        node("Tanh", "x", "a"),
        node("If", "flag", "b", then_branch=then, else_branch=otherwise),
        node("Neg", "b", "c"),
        node("Loop", "count _ c", body=body),
    ]
    assert check(make_model(nodes, inputs, {"w": normal(3)}), inputs) == {"If", "Loop"}


def test_shapes_that_depend_on_data(check):
    inputs = {"x": normal(4, 6), "target": ints(3, 8)}
    nodes = [node("Relu", "x", "a"), node("NonZero", "a", "places"), node("Reshape", "a target")]
    assert check(make_model(nodes, inputs, outputs="y places"), inputs) == {"NonZero", "Reshape"}


@pytest.mark.parametrize("target", ["cpu", "ort"])
@pytest.mark.slow
def test_a_model_over_2_gb(tmp_path, target):
    rows, last = 2**19 + 1, normal(1024)
    with (tmp_path / "table.bin").open("wb") as file:  # a hole, then the last row
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    model = make_model([node("Gather", "table ids")], {"ids": ints(0)})
    table = model.graph.initializer.add(name="table", dims=[rows, 1024], data_type=onnx.TensorProto.FLOAT)
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    bundle = slicewright.compile(tmp_path / "model.onnx", target, tmp_path / "out", strict=True)
    loaded, verification = slicewright.load(bundle), read_manifest(bundle).variants[0].verification
    outputs = loaded.run({"ids": ints(rows - 1)})
    shutil.rmtree(bundle)
    assert verification.error == 0
    np.testing.assert_array_equal(outputs["y"], [last])
