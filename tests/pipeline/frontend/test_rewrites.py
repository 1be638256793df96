"""Each rewrite gives the form that the kernels count on, and stays away from what only looks alike."""

import itertools

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import floats, ints, make_model, node, normal, one_node
from support.normalising import IMAGE, NORM, NUMBERS, normalised, ops, program

from slicewright.pipeline.frontend.load import load_graph


@pytest.mark.parametrize(("op", "groups"), list(itertools.product(["Conv", "ConvTranspose"], [1, 2, 4])))
def test_batch_norm_and_scales_fold_into_convolutions(op, groups):
    weights = {"w": normal(4, 4 // groups, 3, 3), "column": normal(4, 1, 1)}
    text = f"a = {op} x w; b = BatchNormalization a gain bias mean variance; c = Div b column; y = Sub two c"
    assert ops(*program(text, weights=weights, **{op: {"group": groups}})) == [op]


def test_a_result_that_is_also_read_elsewhere_is_not_scaled():
    case = program("a = Conv x w; y = Mul a two", weights={"w": normal(4, 4, 1, 1)}, outputs="y a")
    assert ops(*case) == ["Conv", "Mul"]


@pytest.mark.parametrize(("size", "expected"), [(1, ["Conv"]), (3, ["Mul", "Add", "Conv"])])
def test_a_shift_before_a_convolution_folds_only_without_padding(size, expected):
    text = "a = BatchNormalization x gain bias mean variance; y = Conv a w"
    case = program(text, weights={"w": normal(6, 2, size, size)}, Conv={"pads": [size // 2] * 4, "group": 2})
    assert ops(*case) == expected


OPERANDS = {"row": normal(4), "column": normal(4, 1, 1), "plane": normal(4, 4)}
STEPS = [f"{op} {{0}} {name}" for op in ("Add", "Sub", "Mul", "Div") for name in (*OPERANDS, "two", "{1}")]
STEPS += ["Sub row {0}", "Div two {0}", "Mul column {0}", "Relu {0}", "Identity {0}"]
STEPS += ["Conv {0} pointwise", "MatMul {0} plane", "LayerNormalization {0} gain", "Transpose {0}"] * 4


@settings(max_examples=200)
@given(st.data())
def test_any_mix_of_scales_shifts_and_shared_results_keeps_its_values(data):
    names, steps = ["x"], []
    for index in range(data.draw(st.integers(2, 7))):
        step = data.draw(st.sampled_from([step for step in STEPS if step[:9] != "Div {0} {"]))
        operands = data.draw(st.sampled_from(names[-2:])), data.draw(st.sampled_from(names))
        steps.append(f"t{index} = {step.format(*operands)}")
        names.append(f"t{index}")
    outputs = list(dict.fromkeys([names[-1], data.draw(st.sampled_from(names))]))
    weights = OPERANDS | {"pointwise": normal(4, 4, 1, 1)}
    graph = normalised(*program(";".join(steps), {"x": normal(4, 4, 4, 4)}, weights, outputs))
    assert len(graph.nodes) <= len(steps) + 1


@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product([0, 1], [0, 1])))
def test_gemm_is_a_product_and_a_bias(trans_a, trans_b):
    x, w = normal(3, 5), normal(5, 4)
    flags = {"transA": trans_a, "transB": trans_b, "alpha": 0.5, "beta": 2.0, "name": "head"}
    graph = normalised(*one_node("Gemm", x.T if trans_a else x, w.T if trans_b else w, normal(4), **flags))
    assert [item.op for item in graph.nodes] == ["Transpose"] * trans_a + ["MatMul", "Add"]
    assert graph.nodes[-2].name == "head"


def test_an_attention_scale_folds_through_the_split_into_heads():
    text = "a = MatMul x w; b = Add a bias; c = Reshape b heads; d = Transpose c; y = Mul d other"
    case = program(text, {"x": normal(3, 5)}, {"w": normal(5, 4), "heads": ints(3, 2, 2)})
    assert ops(*case) == ["MatMul", "Add", "Reshape", "Transpose"]


@pytest.mark.parametrize(("outputs", "products"), [("q k v", 1), ("q k v d", 2), ("q k v b d", 3)])
def test_the_projections_into_heads_merge(outputs, products):
    text = "a = MatMul x w; b = Add bias a; q = Reshape b heads; c = MatMul x wide; k = Reshape c heads;"
    text += "d = MatMul x w; e = Add d gain; v = Reshape e heads"
    weights = {"w": normal(5, 4), "wide": normal(5, 6), "heads": ints(3, -1, 2)}
    assert ops(*program(text, {"x": normal(3, 5)}, weights, outputs)).count("MatMul") == products


def test_a_residual_moves_next_to_a_transposed_product():
    text = "a = MatMul x w; b = Transpose a; c = Add x b; d = MatMul c w; e = Transpose d; y = Add e c"
    found = ops(*program(text, weights={"w": normal(4, 4)}, Transpose={"perm": [0, 3, 1, 2]}))
    assert found == ["MatMul", "Transpose", "Add", "Transpose", "MatMul", "Add", "Transpose"]


@pytest.mark.parametrize(
    ("selection", "axis", "outputs", "rows"),
    [
        ("Gather e first", 1, "y", [(2, 1), (2, 1)]),
        ("Gather e some", -2, "y", [(2, 2), (2, 2)]),
        ("Slice e last end second", 1, "y", [(2, 1), (2, 1)]),
        ("Gather e first", 1, "y b", [(2, 6), (2, 1)]),
        ("Gather e first", 1, "y e", [(2, 6), (2, 6)]),
        ("Gather e first", 2, "y", [(2, 6), (2, 6)]),
    ],
)
def test_products_run_only_for_the_rows_that_are_selected(selection, axis, outputs, rows):
    text = "a = MatMul x w; b = Add a place; c = LayerNormalization b gain; d = MatMul c w; e = Add d b;"
    weights = {"w": normal(4, 4), "place": normal(2, 6, 4), "first": np.int64(0), "some": ints(4, -1)}
    weights |= {"last": ints(-1), "end": ints(99), "second": ints(1)}
    attributes = {"Gather": {"axis": axis}, "LayerNormalization": {"axis": 2}}
    graph = normalised(
        *program(f"{text} y = {selection}", {"x": normal(2, 6, 4)}, weights, outputs, **attributes)
    )
    assert [graph.types[x.outputs[0]].shape[:-1] for x in graph.nodes if x.op == "MatMul"] == rows


@pytest.mark.parametrize(
    ("position", "expected"), [(2, ["Slice", "Reshape"]), (-4, ["Slice", "Reshape"]), ([1], ["Gather"])]
)
def test_a_gather_of_one_position_is_a_slice(position, expected):
    assert ops(*one_node("Gather", IMAGE["x"], np.int64(position), axis=-2)) == expected


def test_gelu_moves_next_to_a_convolution_whose_pixels_become_tokens():
    text = "a = Conv x w; b = Reshape a rows; c = Transpose b; y = Gelu c"
    case = program(text, weights={"w": normal(4, 4, 1, 1), "rows": ints(2, 4, 16)}, opset=20)
    assert ops(*case) == ["Conv", "Gelu", "Reshape", "Transpose"]


def test_gelu_moves_next_to_a_flattened_product():
    text = "a = MatMul x w; b = Add a bias; c = Reshape b rows; d = Div c root2; e = Erf d; g = Add e one;"
    case = program(
        text + "h = Mul c g; y = Mul h half", {"x": normal(6, 5)}, {"w": normal(5, 4), "rows": ints(2, 3, 4)}
    )
    assert ops(*case) == ["MatMul", "Add", "Gelu", "Reshape"]


ERF = "a = Div x root2; b = Erf a; g = Add b one;"
TANH = "a = Pow x three; b = Mul cubic a; c = Add x b; d = Mul c slope; e = Tanh d; g = Add one e;"
RELU6 = "a = Add x three; g = Clip a zero six;"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ERF + "h = Mul x g; y = Mul h half", "Gelu"),
        (ERF + "h = Mul half x; y = Mul h g", "Gelu"),
        (ERF + "h = Div g two; y = Mul x h", "Gelu"),
        (TANH + "h = Mul x half; y = Mul g h", "Gelu"),
        (RELU6 + "h = Mul x g; y = Div h six", "HardSwish"),
        (RELU6 + "h = Div g six; y = Mul x h", "HardSwish"),
        ("g = HardSigmoid x; y = Mul g x", "HardSwish"),
    ],
)
def test_spelled_out_activations(text, expected):
    assert ops(*program(text, HardSigmoid={"alpha": 1 / 6})) == [expected]
    for constant in sorted(NUMBERS.keys() & set(text.replace(";", " ").split()) - {"three"}):
        assert expected not in ops(*program(text.replace(constant, "other")))


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ([-1], ["LayerNormalization"]),
        ([1, 2, 3], ["LayerNormalization"]),
        ([1], ["Transpose", "LayerNormalization", "Transpose", "Mul", "Add"]),
    ],
)
def test_spelled_out_layer_norm(axes, expected):
    text = (
        "m = ReduceMean x; d = Sub x m; s = Pow d two; v = ReduceMean s; e = Add v epsilon; r = Sqrt e;"
        "n = Div d r; g = Mul n gain; y = Add g bias"
    )
    assert ops(*program(text, opset=11, ReduceMean={"axes": axes})) == expected
    assert "LayerNormalization" not in ops(
        *program(text.replace("d two", "x two"), ReduceMean={"axes": axes})
    )


def test_a_mean_over_the_image_is_a_pool():
    case = one_node("ReduceMean", IMAGE["x"], axes=[-1, 2], keepdims=0)
    assert ops(*case) == ["GlobalAveragePool", "Reshape"]


def test_splits_and_split_sequences_are_slices():
    assert (
        ops(*one_node("Split", normal(2, 7), opset=18, outputs="a b c", axis=1, num_outputs=3))
        == ["Slice"] * 3
    )
    weights = {"last": np.int64(-1), "size": np.int64(3)}
    for split in ("SplitToSequence x", "SplitToSequence x size"):
        case = program(f"s = {split}; y = SequenceAt s last", weights=weights, SplitToSequence={"axis": 1})
        assert ops(*case) == ["Slice"]


def test_float16_is_cast_only_at_the_edges():
    inputs = {"x": normal(1, 4, 5, 5, dtype=np.float16)}
    weights = {"w": normal(4, 4, 3, 3, dtype=np.float16)}
    text = "a = Conv x w; b = Relu a; c = Cast b; y = Softmax c"
    graph = normalised(*program(text, inputs, weights, "y b", Cast={"to": onnx.TensorProto.FLOAT}))
    assert [item.op for item in graph.nodes] == ["Cast", "Conv", "Relu", "Cast", "Softmax"]
    assert {array.dtype.name for array in graph.constants.values()} == {"float32"}


def test_quantised_weights_are_folded_and_random_values_are_not():
    weights = {"q": (normal(4, 4, 1, 1) * 30).astype(np.int8), "step": floats(1, 2, 3, 4)}
    case = program("w = DequantizeLinear q step; y = Conv x w", weights=weights, DequantizeLinear={"axis": 0})
    assert ops(*case) == ["Conv"]
    model, _ = program("noise = RandomNormalLike gain; y = Add x noise")
    assert [item.op for item in load_graph(model).nodes] == ["RandomNormalLike", "Add"]


@pytest.mark.parametrize(
    "case",
    [
        one_node("Attention", normal(1, 4, 5, 8), *normal(2, 1, 2, 5, 8), opset=23, is_causal=1),
        one_node("MeanVarianceNormalization", normal(2, 3, 4, 2)),
        one_node("RotaryEmbedding", normal(1, 2, 3, 4), *normal(2, 1, 3, 2), opset=23),
    ],
)
def test_function_operators_are_expanded_with_static_shapes(case):
    graph = normalised(*case)
    assert case[0].graph.node[0].op_type not in [item.op for item in graph.nodes]
    assert not graph.open_types


def test_copies_and_dead_nodes_go_and_outputs_keep_their_names():
    text = "a = Dropout x; b = Relu a; dead = Neg b; y = Identity b; twin = Identity y; same = Identity x"
    graph = normalised(*program(text, outputs="y twin same gain"))
    assert [(item.op, *item.inputs, *item.outputs) for item in graph.nodes] == [
        ("Relu", "x", "y"),
        ("Identity", "y", "twin"),
        ("Identity", "x", "same"),
    ]
    assert list(graph.constants) == ["gain"]


def test_shapes_that_depend_on_data_stay_open():
    graph = normalised(*program("a = NonZero x; b = Shape a; y = Neg b"))
    assert set(graph.open_types) == {"a"}
    assert [node.op for node in graph.nodes] == ["NonZero"]


def test_onnx_runtimes_own_operators_get_static_shapes():
    nodes = [node("Inverse", "x", domain="com.microsoft")]
    assert normalised(make_model(nodes, IMAGE, NORM), IMAGE).types["y"].shape == (2, 4, 4, 4)
