"""Quantised files of each format, compiled whole."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic
from support.models import assert_matches, make_model, node, normal, reference
from support.quantised import exactly, network, quantise, steps

import slicewright
from slicewright.pipeline.cli.summary import print_summary
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.targets.devices import opencl_devices


@pytest.fixture
def build(tmp_path):
    def build(model, inputs, targets="cpu@0"):
        """The outputs, and the CPU's choices. Nothing may have needed repair."""
        bundle = slicewright.compile(model, targets, tmp_path / "out", strict=True, sample_inputs=inputs)
        variant = LoadedBundle(bundle).variants[0].variant
        assert variant.verification.error < 1e-5 and not variant.verification.repairs
        return slicewright.load(bundle).run(inputs), variant.programs["cpu"].choices

    return build


@pytest.mark.parametrize(
    "options",
    [
        {"per_channel": True},
        pytest.param(
            {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}, marks=pytest.mark.slow
        ),
        {"activation_type": QuantType.QUInt8, "quant_format": QuantFormat.QOperator, "per_channel": True},
    ],
    ids=["signed", "unsigned", "operators"],
)
def test_a_network_stays_in_8_bits(options, build, tmp_path, capsys):
    model, inputs = network()
    outputs, choices = build(quantise(model, inputs, tmp_path, **options), inputs)
    expected = reference(model, inputs)["y"]
    assert np.abs(outputs["y"] - expected).max() < 0.03 * np.abs(expected).max()
    transposed = "quant_format" not in options  # that format leaves it in float32
    heavy = [x.algorithm for x in choices.values() if x.integer]
    assert (len(heavy), heavy.count("pool")) == (8 + transposed, 3)
    assert sum(x.algorithm == "generic" for x in choices.values()) <= (2 if transposed else 4)
    print_summary(tmp_path / "out")
    assert f"Quantised layers: {5 + transposed} in integers on cpu@0\n" in capsys.readouterr().out


def test_dynamic_quantisation(build, tmp_path):
    nodes = [
        node("Conv", "x w b", "a", pads=[1] * 4),
        node("Relu", "a", "c"),
        node("MatMul", "c m", "d"),
        node("Add", "d shift"),
    ]
    inputs = {"x": normal(1, 5, 6, 70)}
    weights = {"w": normal(3, 5, 3, 3), "b": normal(3), "m": normal(70, 33), "shift": normal(33)}
    model = onnx.shape_inference.infer_shapes(make_model(nodes, inputs, weights))
    quantize_dynamic(model, tmp_path / "int8.onnx", per_channel=True, weight_type=QuantType.QUInt8)
    outputs, choices = build(tmp_path / "int8.onnx", inputs)
    expected = reference(tmp_path / "int8.onnx", inputs)["y"]
    assert np.mean(np.abs(outputs["y"] - expected) > 1e-5 * np.abs(expected).max()) < 0.1
    assert sum(x.integer for x in choices.values()) == 2


@pytest.mark.parametrize("value", [0, 3, -3])
def test_dynamic_quantisation_of_equal_values(value, build):
    inputs = {"x": np.full((3, 20), value, np.float32)}
    model = make_model([node("DynamicQuantizeLinear", "x", "y scale zero")], inputs, outputs="y scale zero")
    assert_matches(build(model, inputs)[0], model, inputs)


def test_sums_are_exact_where_16_bits_would_saturate_and_float32_would_round(build):
    inputs = {
        "x": steps(2, 7, 5, 1101, dtype="uint8") | 128,
        "r": steps(7, 1101, 19) | 64,
        "z": np.uint8([3]),
    }
    weights = {"w": steps(1101, 21) & 127, "f": steps(4, 7, 3, 3), "zeros": steps(21), "rz": np.int8(-100)}
    nodes = [
        node("MatMulInteger", "x w", "plain"),
        node("MatMulInteger", "x w z zeros", "shifted"),
        node("MatMulInteger", "x r z rz", "both"),
        node("ConvInteger", "x f z", "image", pads=[1, 0, 2, 1]),
    ]
    model = make_model(nodes, inputs, weights, "plain shifted both image")
    expected = exactly(model, inputs)
    assert np.abs(expected[2]).max() > 2**24
    for found, wanted in zip(build(model, inputs)[0].values(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 7), ("int8", -4)])
def test_ties_round_to_even_and_steps_saturate(dtype, zero, build):
    """Scales that are powers of two make every product exact."""
    inputs = {"x": steps(1, 6, 40, dtype=dtype), "r": steps(1, 40, 24, dtype=dtype)}
    weights = {
        "w": steps(24, 6, 3) // 32,
        "half": np.float32(0.5),
        "two": np.float32(2),
        "wide": np.float32(32),
    }
    weights["zero"] = np.array(zero, dtype)
    nodes = [
        node("DequantizeLinear", "x half zero", "a"),
        node("DequantizeLinear", "w two", "filters"),
        node("Conv", "a filters", "b", pads=[1, 1]),
        node("QuantizeLinear", "b two zero", "y"),
        node("DequantizeLinear", "r half zero", "c"),
        node("MatMul", "a c", "d"),
        node("QuantizeLinear", "d wide zero", "product"),
    ]
    model = make_model(nodes, inputs, weights, "y product")
    outputs, choices = build(model, inputs)
    assert_matches(outputs, model, inputs)
    assert sum(x.integer for x in choices.values()) == 2
    assert {outputs["y"].min(), outputs["y"].max()} == {np.iinfo(dtype).min, np.iinfo(dtype).max}


def test_weights_stay_8_bit_and_the_summary_names_what_is_float(build, tmp_path, capsys):
    inputs, weights = {"x": normal(4, 512)}, {"w": steps(512, 512), "v": steps(512, 8), "s": np.float32(0.02)}
    nodes = [
        node("QuantizeLinear", "x s", "q"),
        node("DequantizeLinear", "q s", "a"),
        *(node("DequantizeLinear", f"{name} s", f"real_{name}") for name in "wv"),
        node("MatMul", "a real_w", "b"),
        node("MatMul", "b real_v"),
    ]
    model = make_model(nodes, inputs, weights)
    assert_matches(build(model, inputs)[0], model, inputs)
    (stored,) = (tmp_path / "out").glob("cpu-weights*")
    assert stored.stat().st_size < 1.2 * 512 * 512
    print_summary(tmp_path / "out")
    assert "Quantised layers: 1 in integers on cpu@0, 1 in float32 on cpu@0" in capsys.readouterr().out


def small_file(folder, shapes=None):
    nodes = [
        node("Conv", "x w", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "c v"),
    ]
    inputs, weights = {"x": normal(1, 5, 8, 8)}, {"w": normal(6, 5, 3, 3), "v": normal(4, 6, 1, 1)}
    return quantise(make_model(nodes, inputs, weights, shapes=shapes), inputs, folder)


def assert_within_a_step(outputs, model, inputs):
    expected = reference(model, inputs)["y"]
    assert np.abs(outputs["y"] - expected).max() < 0.02 * np.abs(expected).max()


@pytest.mark.slow
def test_open_sizes(tmp_path):
    model = small_file(tmp_path, {"x": ["n", 5, "h", "w"]})
    loaded = slicewright.load(slicewright.compile(model, "cpu", tmp_path / "out", strict=True))
    for inputs in ({"x": normal(1, 5, 2, 3)}, {"x": normal(3, 5, 17, 30)}):
        assert_within_a_step(loaded.run(inputs), model, inputs)


@pytest.mark.slow
@pytest.mark.skipif(not opencl_devices(), reason="needs an OpenCL device")
def test_a_gpu_computes_in_float32_and_the_summary_says_so(tmp_path, capsys):
    model, inputs = small_file(tmp_path), {"x": normal(1, 5, 8, 8)}
    bundle = slicewright.compile(model, "opencl", tmp_path / "out", strict=True)
    assert_within_a_step(slicewright.load(bundle).run(inputs), model, inputs)
    print_summary(bundle)
    assert "Quantised layers: 2 in float32 on opencl" in capsys.readouterr().out
