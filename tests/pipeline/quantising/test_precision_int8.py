"""`--precision int8`."""

import re

import numpy as np
import onnx
import pytest
from support.command import slicewright_command
from support.models import make_model, node, normal, reference
from support.quantised import network

import slicewright
from slicewright.pipeline.bundle.manifest import read_manifest
from slicewright.pipeline.quantising.calibrate import calibrate, prepare
from slicewright.pipeline.quantising.insert import quantisable, quantised
from slicewright.pipeline.quantising.samples import split_samples
from slicewright.targets.errors import SlicewrightError


def touchy_model():
    """One huge channel, which the layer `touchy` ignores, leaves its other inputs a single step."""
    nodes = [
        node("Conv", "x w0", "a", name="first", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("Conv", "b w1", "c", name="touchy"),
        node("Conv", "c w2", name="last"),
    ]
    weights = {"w0": normal(8, 3, 3, 3), "w1": normal(8, 8, 1, 1), "w2": normal(4, 8, 1, 1)}
    weights["w0"][0] *= 300
    weights["w1"][:, 0] = 0
    return make_model(nodes, {"x": normal(1, 3, 8, 8)}, weights)


def test_the_layer_that_hurts_stays_in_float32(tmp_path):
    model, samples = touchy_model(), normal(8, 3, 8, 8).clip(-2, 2)
    samples[1::4] *= 0.8  # within the calibrated ranges
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "real.npz", x=samples)
    flags = ["--precision", "int8", "--sample-inputs", tmp_path / "real.npz", "--max-error", 0.05]
    result = slicewright_command(
        "compile", tmp_path / "model.onnx", "-o", tmp_path / "out", "--strict", *flags
    )
    assert result.code == 0, result.stderr
    assert "Kept in float32: touchy\n" in result.stdout and "Quantised layers: 2 in integers" in result.stdout
    assert re.search(r"Speed-up over float32: \d+\.\d\dx, measured", result.stdout)
    run = slicewright.load(tmp_path / "out").run
    pairs = [(run({"x": x[None]})["y"], reference(model, {"x": x[None]})["y"]) for x in samples[1::4]]
    error = max(np.abs(found - expected).max() / np.abs(expected).max() for found, expected in pairs)
    assert 1e-3 < error <= 0.05
    assert read_manifest(tmp_path / "out").quantisation.error == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs real inputs"),
        ({"sample_inputs": {"x": normal(1, 3, 8, 8)}, "max_error": 0.1}, "at least two"),
        ({"sample_inputs": {"other": normal(4, 3, 8, 8)}}, "but the model takes 'x'"),
        ({"sample_inputs": {"x": normal(4, 5, 8, 8)}}, "fails on the --sample-inputs"),
    ],
)
def test_unusable_samples_are_refused(arguments, message, tmp_path):
    with pytest.raises(SlicewrightError, match=message):
        slicewright.compile(touchy_model(), output=tmp_path / "out", precision="int8", **arguments)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("declared", "stacked", "each"), [((2, 3), (10, 3), 2), ((2, 3), (5, 2, 3), 2), (("n", 3), (5, 3), 1)]
)
def test_samples_are_stacked_either_way(declared, stacked, each):
    model = make_model([node("Relu", "x")], {"x": normal(2, 3)}, shapes={"x": declared})
    samples, requests = (
        split_samples(model, [{"x": normal(*stacked)}], {}),
        normal(*stacked).reshape(5, each, 3),
    )
    np.testing.assert_array_equal([one["x"] for one in samples.calibrating], requests[[0, 2, 3, 4]])
    np.testing.assert_array_equal([one["x"] for one in samples.held_out], requests[[1]])


def test_every_kind_of_layer_is_quantised_with_little_error(tmp_path):
    model, inputs = network()
    prepared = prepare(model, tmp_path)
    ranges = calibrate(tmp_path / "prepared.onnx", [inputs], tmp_path)
    layers = quantisable(prepared, ranges)
    found, expected = (reference(one, inputs)["y"] for one in (quantised(prepared, ranges, layers), model))
    assert len(layers) == 6
    assert 0 < np.abs(found - expected).max() < 0.02 * np.abs(expected).max()
