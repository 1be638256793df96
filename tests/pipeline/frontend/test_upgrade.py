"""Operators whose form or meaning has changed since opset 7 keep the meaning of the model's own opset."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support.models import assert_matches, floats, ints, make_model, node, normal, one_node, reference
from support.normalising import normalised, ops

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.frontend.extract import extract_model
from slicewright.pipeline.frontend.load import load_graph

X = normal(2, 4, 1, 6)
OLD = {
    "clip": one_node("Clip", X, opset=7, min=-0.5, max=0.25),
    "clip above": one_node("Clip", X, opset=10, max=0.25),
    "pad": one_node("Pad", X, opset=7, pads=[0, 0, 1, 2, 0, 1, 0, 0], value=1.5),
    "pad reflect": one_node("Pad", X, opset=10, pads=[0, 0, 0, 2, 0, 0, 0, 1], mode="reflect"),
    "slice": one_node("Slice", X, opset=9, starts=[1, -4], ends=[9, -1], axes=[1, 3]),
    "slice leading axes": one_node("Slice", X, opset=7, starts=[0, 1], ends=[1, 3]),
    "squeeze": one_node("Squeeze", X[:1], opset=12, axes=[-2]),
    "squeeze all": one_node("Squeeze", X[:1], opset=7),
    "unsqueeze": one_node("Unsqueeze", X, opset=11, axes=[0, -1]),
    "split": one_node("Split", X, opset=11, outputs="y z", axis=3, split=[2, 4]),
    "split evenly": one_node("Split", X, opset=7, outputs="y z", axis=1),
    "split by operand": one_node("Split", X, ints(1, 3), opset=13, outputs="y z", axis=1),
    "top k": one_node("TopK", X, opset=9, outputs="y z", k=2, axis=1),
    "dropout": one_node("Dropout", X, opset=7, ratio=0.3),
    "scatter": one_node("Scatter", normal(3), ints(2, 0), floats(5, 6), opset=9),
    "batch norm": one_node("BatchNormalization", X, *normal(3, 4), floats(1, 2, 3, 4), opset=7, spatial=1),
    "batch norm by element": one_node(
        "BatchNormalization", X, *np.abs(normal(4, 4, 1, 6)), opset=7, spatial=0
    ),
    "roi align": one_node("RoiAlign", normal(1, 2, 8, 8), floats(1, 1, 6, 5)[None], ints(0), opset=10),
    "grid sample": one_node("GridSample", X, normal(2, 3, 3, 2), opset=16),
    "grid sample cubic": one_node("GridSample", X, normal(2, 3, 3, 2), opset=16, mode="bicubic"),
    "dft": one_node("DFT", normal(1, 4, 6, 1), opset=17),
    "opset 6, unchanged since": one_node("Relu", X, opset=6),
}
for kind in ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
    OLD[f"reduce {kind}"] = one_node(f"Reduce{kind}", X, opset=11, axes=[1, -1], keepdims=0)
    OLD[f"reduce all {kind}"] = one_node(f"Reduce{kind}", X, opset=7)
for op in ("Softmax", "LogSoftmax", "Hardmax"):
    for axis in (0, 1, 3, -1):
        OLD[f"{op} from axis {axis}"] = one_node(op, X, opset=11, axis=axis)


@pytest.mark.parametrize("name", OLD)
def test_old_operators(name):
    graph = normalised(*OLD[name])
    assert graph.opsets[""] == 21
    assert not graph.open_types


def test_an_old_softmax_over_the_last_axis_stays_one_node():
    assert ops(*one_node("Softmax", X, opset=11, axis=3)) == ["Softmax"]


def test_group_norm_of_opset_18_has_one_scale_for_each_group():
    gain, bias = floats(2, 3), floats(-1, 1)
    old, _ = one_node("GroupNormalization", X, gain, bias, opset=18, num_groups=2)
    new, _ = one_node("GroupNormalization", X, gain.repeat(2), bias.repeat(2), opset=21, num_groups=2)
    graph = load_graph(old)
    upgraded = extract_model(graph, graph.nodes, graph.inputs, graph.outputs)
    assert_matches(reference(upgraded, {"x": X}), new, {"x": X})


def test_an_opset_past_onnx_runtime_is_taken_if_its_operators_are_older():
    model, _ = one_node("Relu", X, opset=onnx.defs.onnx_opset_version())
    assert load_graph(model).opsets[""] == 28


def test_gemm_of_opset_29_is_taken_for_matrices_only():
    weights = normal(3, 4)
    assert load_graph(one_node("Gemm", normal(2, 3), weights, opset=29)[0]).types["y"].shape == (2, 4)
    with pytest.raises(ModelError, match="rank 2"):
        load_graph(one_node("Gemm", normal(5, 2, 3), weights, opset=29)[0])


@pytest.mark.parametrize(("op", "opset"), [("Expm1", 29), ("Dropout", 6), ("Relu", 999)])
def test_unsupported_opsets_are_named(op, opset):
    model, _ = one_node(op, X)
    model.opset_import[0].version = opset
    with pytest.raises(ModelError, match=f"opset {opset}.*from 7 to 28"):
        load_graph(model)


def branch(nodes, output, weights=None):
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    return helper.make_graph(nodes, output, [], [helper.make_tensor_value_info(output, 1, None)], tensors)


def test_subgraphs_are_upgraded_and_follow_removed_nodes():
    inputs = {"x": X, "flag": np.array(True)}
    taken = branch([node("ReduceSum", "copy", "sum", axes=[1])], "sum")
    other = branch([node("ReduceMax", "copy", "max", axes=[1])], "max")
    nodes = [node("Identity", "x", "copy"), node("If", "flag", then_branch=taken, else_branch=other)]
    (choice,) = normalised(make_model(nodes, inputs, opset=11), inputs).nodes
    assert choice.inputs == ("flag", "x")


def test_an_if_on_a_shape_becomes_its_branch():
    """The usual trace of `squeeze(dim)`, whose other branch is invalid for this shape."""
    inputs = {"x": X}
    squeezed = branch([node("Squeeze", "x", "result", axes=[1])], "result")
    scaled = branch([node("Mul", "x two", "result")], "result", {"two": np.array(2, np.float32)})
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "extent"),
        node("Equal", "extent one", "flag"),
        node("If", "flag", then_branch=squeezed, else_branch=scaled),
    ]
    model = make_model(nodes, inputs, {"one": np.int64(1)}, opset=11, shapes={"x": ["n", "c", 1, 6]})
    assert ops(model, inputs) == ["Mul"]


def test_local_functions_are_inlined_with_their_attributes():
    leaky = node("LeakyRelu", "a", "t")
    leaky.attribute.append(
        helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT, ref_attr_name="slope")
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("mine", 1)]
    default = [helper.make_attribute("slope", 0.5)]
    inner = helper.make_function(
        "mine", "Inner", ["a"], ["b"], [leaky, node("Neg", "t", "b")], opsets, [], default
    )
    body = [node("Inner", "a", "t", domain="mine"), node("Inner", "t", "b", domain="mine", slope=3.0)]
    outer = helper.make_function("mine", "Outer", ["a"], ["b"], body, opsets)
    inputs = {"t": X}
    model = make_model([node("Outer", "t", domain="mine")], inputs, functions=[inner, outer])
    assert ops(model, inputs) == ["LeakyRelu", "Neg"] * 2
