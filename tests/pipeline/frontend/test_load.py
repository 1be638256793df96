"""Files as users have them, and the messages for those that cannot be used."""

import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from support.models import ints, make_model, node, normal, one_node
from support.normalising import normalised

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.frontend.limits import MAX_NESTING, MAX_NODES
from slicewright.pipeline.frontend.load import load_graph

X = {"x": normal(2, 3)}
W = normal(3, 4)


def product():
    return make_model([node("MatMul", "x w", name="product")], X, {"w": W})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "not a valid ONNX model"),
        (b"PK\x03\x04 a checkpoint", "not a valid ONNX model"),
        (product().SerializeToString()[:50], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_unreadable_files(tmp_path, content, message):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load_graph(path)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Relu", "ghost")], "reads 'ghost', which nothing defines"),
        ([node("Relu", "x", "z")], "outputs include 'y', which nothing defines"),
        ([node("Add", "x z"), node("Relu", "y", "z")], "cycle"),
        ([node("Relu", "x"), node("Neg", "x")], "'y' is written twice"),
        (
            [node("Add", "x w", name="sum")],
            r"'sum' \(Add\) is invalid for inputs of shape \[2, 3\], \[3, 4\]",
        ),
        ([node("Reshape", "x five")], "Reshape"),
        ([node("Div", "lowest minus")], "divides the lowest integer by -1"),
        ([node("Unheard", "x", domain="vendor")], "vendor.Unheard, which ONNX does not define"),
    ],
)
def test_broken_graphs(nodes, message):
    with pytest.raises(ModelError, match=message):
        load_graph(
            make_model(nodes, X, {"w": W, "five": ints(5), "lowest": ints(-(2**63)), "minus": ints(-1)})
        )


def test_filters_that_do_not_fit_the_input_are_refused():
    with pytest.raises(ModelError, match="cannot read 3 channels"):
        load_graph(one_node("Conv", normal(1, 3, 5, 5), normal(2, 4, 3, 3))[0])


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_loads_or_is_refused_with_a_message(data):
    nodes = [node("Conv", "x w", "a", pads=[1] * 4), node("Split", "a", "b c", axis=1), node("Add", "b c")]
    model = make_model(nodes, {"x": normal(1, 1, 3, 3)}, {"w": normal(2, 1, 1, 1)}, opset=11)
    content = bytearray(model.SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        damaged = onnx.ModelProto.FromString(bytes(content))
    except Exception:
        return
    try:
        graph = load_graph(damaged)
    except ModelError as error:
        assert str(error)
    else:
        assert all(name in graph.types or name in graph.open_types for name in graph.outputs)


def test_unsorted_nodes_and_repeated_names_are_taken_and_the_model_is_left_alone():
    model = make_model([node("Neg", "a", name="layer"), node("Relu", "x", "a", name="layer")], X)
    before = model.SerializeToString()
    assert [(item.name, item.op) for item in load_graph(model).nodes] == [
        ("layer", "Relu"),
        ("layer_1", "Neg"),
    ]
    assert model.SerializeToString() == before


def test_sparse_weights():
    model = make_model([node("Add", "x w")], X)
    values, places = onnx.numpy_helper.from_array(normal(2), "w"), onnx.numpy_helper.from_array(ints(1, 5))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    assert np.count_nonzero(normalised(model, X).constants["w"]) == 2


def two_open_inputs():
    inputs = {"ids": normal(2, 3), "the mask": normal(2, 3)}
    return make_model([node("Add", list(inputs))], inputs, shapes=dict.fromkeys(inputs, ("batch", 3)))


def test_one_shape_fixes_a_symbol_in_every_input():
    assert load_graph(two_open_inputs(), {"ids": (5, 3)}).types["the mask"].shape == (5, 3)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"id": (1, 3)}, "'id', which is not an input.*'ids', 'the mask'"),
        ({"ids": (1, 3, 1)}, r"has 2 axes: \[batch, 3\]"),
        ({"ids": (1, 4)}, "fixes axis 1 at 3"),
        ({"ids": (-1, 3)}, "negative"),
        ({"ids": (2**40, 3)}, "limit of 8 GiB"),
    ],
)
def test_input_shapes_that_cannot_be_used(shapes, message):
    with pytest.raises(ModelError, match=message):
        load_graph(two_open_inputs(), shapes)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "模型 one" / "model.onnx"
    path.parent.mkdir()
    onnx.save(product(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_mapped_not_copied(external):
    weights = load_graph(external).constants["w"]
    np.testing.assert_array_equal(weights, W)
    assert not weights.flags.writeable and not weights.flags.owndata


def test_a_download_cache_may_link_both_files_elsewhere(external, tmp_path):
    for file in external.parent.iterdir():
        (tmp_path / file.name).symlink_to(file)
    np.testing.assert_array_equal(load_graph(tmp_path / "model.onnx").constants["w"], W)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(external, tmp_path, way):
    moved = (external.parent / "weights.bin").rename(tmp_path / "weights.bin")
    model = onnx.load(external, load_external_data=False)
    if way == "link":
        (external.parent / "weights.bin").symlink_to(moved)
    else:
        model.graph.initializer[0].external_data[0].value = (
            "../weights.bin" if way == "relative" else str(moved)
        )
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        load_graph(external)


def test_external_data_that_is_short_or_missing(external):
    data = external.parent / "weights.bin"
    data.write_bytes(data.read_bytes()[:-4])
    with pytest.raises(ModelError, match="too short for tensor 'w'"):
        load_graph(external)
    data.unlink()
    with pytest.raises(ModelError, match="is missing"):
        load_graph(external)


def calls(levels, width):
    """Each function calls the next one `width` times."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("f", 1)]
    functions = [helper.make_function("f", "F0", ["t0"], ["t1"], [node("Relu", "t0", "t1")], opsets)]
    for level in range(1, levels):
        body = [node(f"F{level - 1}", f"t{i}", f"t{i + 1}", domain="f") for i in range(width)]
        functions.append(helper.make_function("f", f"F{level}", ["t0"], [f"t{width}"], body, opsets))
    return make_model([node(f"F{levels - 1}", "x", domain="f")], X, functions=functions)


def test_models_past_the_limits_are_refused_within_2_gb(tmp_path):
    huge_weights = product()
    huge_weights.graph.initializer[0].dims[0] = 2**40
    models = {
        "100,000 nodes, flat": product(),
        "100,000 nodes, in functions": calls(12, 10),
        "24 levels, of calls": calls(MAX_NESTING + 1, 1),
        "8 GiB, declared": huge_weights,
        "8 GiB, computed": one_node("Expand", X["x"], ints(2**20, 2**20, 2, 3))[0],
        "8 GiB, constant": make_model([node("ConstantOfShape", "shape")], {}, {"shape": ints(2**20, 2**20)}),
        "32, axes": one_node("Reshape", X["x"], ints(*[1] * 40, 6))[0],
    }
    paths = [tmp_path / name for name in models]
    for path, model in zip(paths, models.values(), strict=True):
        path.write_bytes(model.SerializeToString())
    more_nodes = onnx.ModelProto(graph=onnx.GraphProto(node=[node("Abs", "x")] * 1000))
    with paths[0].open("ab") as file:  # encoded messages that follow one another are merged
        file.write(more_nodes.SerializeToString() * (MAX_NODES // 10))
    script = """
import sys
from slicewright import SlicewrightError, compile
for path in sys.argv[1:]:
    try:
        compile(path, output=path + " out")
    except SlicewrightError as error:
        print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", script, *paths],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
        capture_output=True,
        text=True,
        check=True,
    )
    for name, line in zip(models, result.stdout.splitlines(), strict=True):
        assert f"limit of {name.rpartition(', ')[0]}" in line


def test_a_large_constant_within_the_limit_is_left_to_run_time():
    model = make_model([node("ConstantOfShape", "shape")], {}, {"shape": ints(2**15, 2**15)})
    assert [item.op for item in load_graph(model).nodes] == ["ConstantOfShape"]


@pytest.mark.parametrize(
    ("op", "operand"), [("Mul", np.float32(1.001)), ("Pad", ints(0, 0, 1, 0, 0, 0, 0, 0))]
)
def test_a_long_chain_folds_without_recursion(op, operand):
    nodes = [*(node(op, f"t{i} c", f"t{i + 1}") for i in range(1000)), node("Conv", "t1000 w")]
    inputs = {"t0": normal(1, 2, 3, 3)}
    graph = normalised(make_model(nodes, inputs, {"c": operand, "w": normal(2, 2, 1, 1)}), inputs)
    assert [item.op for item in graph.nodes] == ["Conv"]
