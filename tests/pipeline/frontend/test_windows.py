"""Every padding rule of convolutions and pools, and every Resize, keeps ONNX Runtime's meaning."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.models import floats, ints, make_model, node, normal, one_node, reference
from support.normalising import normalised, ops

AUTO_PADS = st.sampled_from(["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
MANY = settings(max_examples=150)


@st.composite
def windows(draw, dilated=True):
    """(input extents, attributes)"""
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    attributes = {"kernel_shape": each(1, 4), "strides": each(1, 3), "auto_pad": draw(AUTO_PADS)}
    if dilated and draw(st.booleans()):
        attributes["dilations"] = each(1, 2)
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in attributes["kernel_shape"] * 2]
    dilations = attributes.get("dilations", [1] * rank)
    reaches = [
        (size - 1) * step + 1 for size, step in zip(attributes["kernel_shape"], dilations, strict=True)
    ]
    return [reach + extra for reach, extra in zip(reaches, each(0, 7), strict=True)], attributes


def assume_valid(model, inputs):
    try:
        result = reference(model, inputs)["y"]
    except Exception:
        result = np.empty(0)
    assume(result.size)


@MANY
@given(windows(), st.sampled_from([7, 11, 22]))
def test_convolutions_get_explicit_pads(window, opset):
    extents, attributes = window
    filters = normal(4, 1, *attributes["kernel_shape"])
    case = one_node("Conv", normal(1, 2, *extents), filters, normal(4), opset=opset, group=2, **attributes)
    assume_valid(*case)
    (conv,) = (item for item in normalised(*case).nodes if item.op == "Conv")
    assert conv.attributes["auto_pad"] == "NOTSET"
    assert len(conv.attributes["pads"]) == 2 * max(2, len(extents))


@MANY
@given(windows(), st.sampled_from([7, 11, 22]), st.data())
def test_transposed_convolutions_get_explicit_pads(window, opset, data):
    extents, attributes = window
    if data.draw(st.booleans()):
        attributes["output_padding"] = [data.draw(st.integers(0, s - 1)) for s in attributes["strides"]]
    if data.draw(st.booleans()):
        sizes = zip(extents, attributes["strides"], strict=True)
        attributes["output_shape"] = [extent * s + data.draw(st.integers(-1, 3)) for extent, s in sizes]
    filters = normal(2, 3, *attributes["kernel_shape"])
    case = one_node("ConvTranspose", normal(1, 2, *extents), filters, opset=opset, **attributes)
    assume_valid(*case)
    (conv,) = (item for item in normalised(*case).nodes if item.op == "ConvTranspose")
    assert conv.attributes["auto_pad"] == "NOTSET"
    assert "output_shape" not in conv.attributes


@MANY
@given(windows(), st.sampled_from([10, 12, 19, 22]), st.booleans())
def test_max_pools(window, opset, ceil_mode):
    extents, attributes = window
    case = one_node("MaxPool", normal(1, 2, *extents), opset=opset, ceil_mode=ceil_mode, **attributes)
    assume_valid(*case)
    assert "MaxPool" in ops(*case)


@MANY
@given(windows(), st.sampled_from([10, 11, 19, 22]), st.booleans(), st.booleans())
def test_average_pools(window, opset, ceil_mode, padded):
    extents, attributes = window
    if opset < 19:
        attributes.pop("dilations", None)
    x = normal(1, 2, *extents)
    case = one_node(
        "AveragePool", x, opset=opset, ceil_mode=ceil_mode, count_include_pad=padded, **attributes
    )
    assume_valid(*case)
    assert "AveragePool" in ops(*case)


def test_ceil_mode_becomes_padding():
    case = one_node("MaxPool", normal(1, 2, 8, 8), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    (pool,) = normalised(*case).nodes
    assert (pool.attributes["ceil_mode"], pool.attributes["pads"]) == (0, (0, 0, 1, 1))


SCALES = st.sampled_from([0.3, 0.5, 0.6, 0.7, 1, 1.1, 1.4, 1.5, 2, 2.3, 3])


@MANY
@given(st.sampled_from([7, 9, 10, 11, 13, 19]), st.sampled_from(["nearest", "linear"]), SCALES, SCALES)
def test_resize_by_scales_in_every_opset(opset, mode, rows, columns):
    x, scales = normal(1, 2, 10, 15), floats(1, 1, rows, columns)
    if opset == 7:
        case = one_node("Upsample", x, opset=7, mode=mode, scales=scales.tolist())
    else:
        operands = [scales] if opset < 11 else [floats(), scales]
        case = one_node("Upsample" if opset == 9 else "Resize", x, *operands, opset=opset, mode=mode)
    assume_valid(*case)
    graph = normalised(*case)
    assert {item.op for item in graph.nodes} <= {"Resize", "Identity"}
    assert not graph.open_types


@pytest.mark.parametrize("mode", ["half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"])
def test_resize_by_sizes_with_the_empty_operands_of_opset_11(mode):
    operands = floats(), floats(), ints(1, 2, 7, 3)
    case = one_node("Resize", normal(1, 2, 4, 5), *operands, opset=11, coordinate_transformation_mode=mode)
    assert normalised(*case).types["y"].shape == (1, 2, 7, 3)


@pytest.mark.parametrize(
    ("pads", "value", "expected"),
    [
        (ints(0, 0, 1, 0, 0, 0, 2, 1), 0, ["Conv"]),
        (ints(0, 0, 1, 0, 0, 0, 2, 1), 1, ["Pad", "Conv"]),
        (ints(0, 0, -1, 0, 0, 0, 2, 1), 0, ["Pad", "Conv"]),
        (ints(1, 0, 1, 0, 0, 0, 2, 1), 0, ["Pad", "Conv"]),
    ],
)
def test_only_zero_padding_of_the_image_joins_a_convolution(pads, value, expected):
    inputs = {"x": normal(1, 2, 6, 7)}
    nodes = [node("Pad", "x pads value", "padded"), node("Conv", "padded w", auto_pad="SAME_UPPER")]
    weights = {"pads": pads, "value": np.float32(value), "w": normal(3, 2, 3, 2)}
    assert ops(make_model(nodes, inputs, weights), inputs) == expected


def test_a_1d_network_stays_in_2d_from_end_to_end():
    inputs = {"x": normal(2, 3, 20)}
    nodes = [
        node("Conv", "x w1", "a", pads=[1, 1]),
        node("BatchNormalization", "a gain bias mean variance", "b"),
        node("Relu", "b", "c"),
        node("Conv", "c w2", "d", pads=[2, 0]),
        node("Mul", "d bias_column", "e"),
        node("Add", "e c", "f"),
        node("MaxPool", "f", kernel_shape=[2], strides=[2]),
    ]
    weights = {name: normal(4, seed=seed) for seed, name in enumerate(["gain", "bias", "mean"])}
    weights |= {"variance": floats(1, 2, 3, 4), "bias_column": normal(4, 1)}
    weights |= {"w1": normal(4, 3, 3), "w2": normal(4, 4, 3)}
    found = ops(make_model(nodes, inputs, weights), inputs)
    assert found == ["Reshape", "Conv", "Relu", "Conv", "Add", "MaxPool", "Reshape"]
