"""Attention in its many spellings: that it is found, and that it gives ONNX Runtime's results."""

import json

import numpy as np
import pytest
from support.models import assert_matches, floats, ints, make_model, node, normal
from support.modules import viewed
from support.normalising import normalised

import slicewright
from slicewright.schedules.composites import Attention, Triangle
from slicewright.schedules.sizes import typical

LOWEST, LENGTH = np.finfo(np.float32).min, 66  # the last two queries fill no vector
NUMBERS = {"zero": np.float32(0), "half": np.float32(0.5), "minus_inf": np.float32(-np.inf)}


def compiled(model, folder):
    """The model, and how many attention kernels it has."""
    bundle = slicewright.compile(model, "cpu", folder / "bundle", strict=True)
    (variant,) = json.loads((bundle / "manifest.json").read_text())["variants"]
    assert not variant["verification"]["repairs"]
    choices = variant["programs"]["cpu"]["choices"].values()
    return slicewright.load(bundle), sum(choice["algorithm"] == "attention" for choice in choices)


def spoiled(inputs):
    """The inputs, and then copies in which two queries, keys or values are not finite."""
    yield inputs
    for name, number in [("q", np.nan), ("k", np.nan), ("k", np.inf), ("v", np.nan), ("v", -np.inf)]:
        array = inputs[name].copy()
        array[0, 1, -1, 2] = array[1, 0, 20, 2] = number
        yield inputs | {name: array}


def heads():
    return {name: normal(2, 2, LENGTH, 8, seed=seed) for seed, name in enumerate("qkv")}


def test_the_exporters_spellings(tmp_path):
    nodes = [
        # scaled_dot_product_attention with a boolean mask
        node("Mul", "q half", "q1"),
        node("Reshape", "k flat", "k1"),
        node("Transpose", "k1", "k2", perm=[0, 2, 1]),
        node("Reshape", "k2 back", "k3"),
        node("Mul", "k3 half", "k4"),
        node("MatMul", "q1 k4", "a0"),
        node("Where", "mask zero minus_inf", "bias"),
        node("Add", "a0 bias", "a1"),
        node("Softmax", "a1", "a2"),
        node("IsNaN", "a2", "a3"),
        node("Where", "a3 zero a2", "a4"),
        node("MatMul", "a4 v", "a5"),
        node("Transpose", "a5", "a6", perm=[0, 2, 1, 3]),
        node("Reshape", "a6 joined", "a"),
        # GPT-2's, with a bias for each head as well
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "b0"),
        node("Div", "b0 half", "b1"),
        node("Add", "position b1", "b2"),
        node("Where", "causal b2 lowest", "b3"),
        node("Add", "b3 padding", "b4"),
        node("Softmax", "b4", "b5"),
        node("MatMul", "b5 v", "b"),
    ]
    mask, padding = normal(2, 1, LENGTH, LENGTH) > 0, np.zeros((2, 1, 1, LENGTH), np.float32)
    mask[:, :, [3, -2]], mask[..., 40:], padding[0, ..., :2], padding[1] = False, False, LOWEST, -np.inf
    weights = NUMBERS | {"flat": ints(4, LENGTH, 8), "back": ints(2, 2, 8, LENGTH), "joined": ints(2, -1, 16)}
    weights |= {"causal": np.tri(LENGTH, dtype=bool), "position": normal(2, LENGTH, LENGTH), "lowest": LOWEST}
    inputs = heads() | {"mask": mask, "padding": padding}
    model = make_model(nodes, inputs, weights, "a b")
    loaded, count = compiled(model, tmp_path)
    assert count == 2
    for each in spoiled(inputs):
        assert_matches(loaded.run(each), model, each)


@pytest.mark.slow
def test_the_operator_with_groups_a_cache_and_a_cap(tmp_path):
    attributes = {"is_causal": 1, "softcap": 3.0}
    nodes = [node("Attention", "q k v mask past past", "y keys values", **attributes)]
    mask = normal(2, 1, LENGTH, LENGTH + 5)
    mask[0, 0, [1, -1]], mask[1, 0, [2, -2]] = -np.inf, LOWEST
    inputs = heads() | {"q": normal(2, 4, LENGTH, 8), "mask": mask, "past": normal(2, 2, 5, 8)}
    model = make_model(nodes, inputs, outputs="y keys values", opset=23)
    loaded, count = compiled(model, tmp_path)
    assert count == 1
    assert_matches(loaded.run(inputs), model, inputs)


def pytorchs_causal_attention():
    return [
        node("Shape", "q", "length", start=2, end=3),
        node("Concat", "length length", "square", axis=0),
        node("Expand", "half square", "filled"),
        node("Trilu", "filled", "lower", upper=0),
        node("Equal", "lower zero", "hidden"),
        node("Where", "hidden minus_inf zero", "bias"),
        node("Transpose", "k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "a"),
        node("Add", "a bias", "b"),
        node("Softmax", "b", "p"),
        node("MatMul", "p v"),
    ]


@pytest.mark.parametrize("length", [300, "length"])
@pytest.mark.parametrize("nodes", [[node("Attention", "q k v", is_causal=1)], pytorchs_causal_attention()])
def test_no_causal_mask_is_stored(nodes, length):
    shapes = dict.fromkeys("qkv", (2, 2, length, 8))
    model = viewed(make_model(nodes, heads(), NUMBERS, opset=23, shapes=shapes))
    layer = model.layers[-1]
    masks = [layer.inputs[x.position] for x in layer.workload.operands if not isinstance(x, Triangle)]
    made = [name for earlier in model.layers[:-1] for name in earlier.outputs]
    assert all(sum(n != 1 for n in model.types[name].shape) < 2 for name in (*masks, *made))


@pytest.mark.parametrize("length", [LENGTH, "length"])
def test_a_mask_that_layers_share_is_not_stored(length):
    nodes = [
        node("Shape", "q", "length", start=2, end=3),
        node("Squeeze", "length", "count"),
        node("Range", "start count step", "key"),
        node("Unsqueeze", "key second", "query"),
        node("LessOrEqual", "key query", "causal"),
        node("And", "causal padding", "seen"),
        node("Where", "seen zero minus_inf", "mask"),
        node("Attention", "q k v mask", "a"),
        node("Attention", "a k v mask", "y"),
    ]
    weights = NUMBERS | {"start": np.int64(0), "step": np.int64(1), "second": ints(1)}
    inputs = heads() | {"padding": normal(2, 1, 1, LENGTH) > 0}
    shapes = dict.fromkeys("qkv", (2, 2, length, 8)) | {"padding": (2, 1, 1, length)}
    model = make_model(nodes, inputs, weights, opset=23, shapes=shapes)
    normalised(model, inputs)
    view = viewed(model)
    assert sum(isinstance(layer.workload, Attention) for layer in view.layers) == 2
    for shape in (view.types[layer.outputs[0]].shape for layer in view.layers):
        assert typical(shape).count(typical(view.types["q"].shape[2])) < 2


@pytest.mark.slow
def test_long_heads_are_copied_together_first(tmp_path):
    nodes = [node("Attention", "q k v", q_num_heads=32, kv_num_heads=32)]
    inputs = {name: normal(1, 520, 32 * 16, seed=seed) for seed, name in enumerate("qkv")}
    model = make_model(nodes, inputs, opset=23)
    assert_matches(compiled(model, tmp_path)[0].run(inputs), model, inputs)


def test_an_open_length(tmp_path):
    shapes = dict.fromkeys("qkv", ("batch", 2, "length", 8))
    model = make_model(pytorchs_causal_attention(), heads(), NUMBERS, shapes=shapes)
    loaded, count = compiled(model, tmp_path)
    assert count == 1
    for batch, length in [(1, 1), (2, 17), (1, 300)]:
        inputs = {name: normal(batch, 2, length, 8, seed=seed) for seed, name in enumerate("qkv")}
        assert_matches(loaded.run(inputs), model, inputs)


@pytest.mark.parametrize(
    ("middle", "outputs"),
    [
        ([node("Softmax", "s", "p")], "y p"),
        ([node("Softmax", "s", "p")], "y s"),
        ([node("Softmax", "s", "p", axis=2)], "y"),
        ([node("Softmax", "s", "w"), node("Mul", "w gate", "p")], "y"),
        ([node("Softmax", "s", "w"), node("Where", "some zero w", "p")], "y"),
    ],
)
def test_what_is_not_attention(middle, outputs):
    nodes = [node("Transpose", "k", "kt", perm=[0, 1, 3, 2]), node("MatMul", "q kt", "s"), *middle]
    weights = NUMBERS | {"gate": floats(2), "some": normal(LENGTH) > 0}
    model = make_model([*nodes, node("MatMul", "p v")], heads(), weights, outputs)
    assert not any(isinstance(layer.workload, Attention) for layer in viewed(model).layers)
