"""`--precision` and `--max-error` through whole compiles, on the stand-in GPU and with OpenCL."""

import ctypes

import numpy as np
import pytest
from support.bundles import force_plan, skipping_inputs, skipping_network
from support.cuda import compile_for_stand_in, needs_toolkit, no_driver, stand_in_driver
from support.gpu import needs_opencl
from support.models import assert_matches, make_model, node, normal, reference

import slicewright
from slicewright.pipeline.bundle.device_library import open_library
from slicewright.pipeline.runtime.binding import runtime
from slicewright.pipeline.runtime.loaded import LoadedBundle


def error_of(bundle, model, inputs):
    found, expected = slicewright.load(bundle).run(inputs), reference(model, inputs)
    return max(np.abs(found[name] - x).max() / np.abs(x).max() for name, x in expected.items())


def precisions(bundle, kind="opencl"):
    choices = LoadedBundle(bundle).variants[0].variant.programs[kind].choices
    return {name: choice.precision for name, choice in choices.items()}


def dense_chain(*factors, dtype=np.float32, rows=4, width=16):
    """A product for each factor, whose weights are about that large."""
    names = ["x", *(f"h{i}" for i in range(len(factors) - 1)), "y"]
    nodes = [node("MatMul", [names[i], f"w{i}"], [names[i + 1]], name=f"m{i}") for i in range(len(factors))]
    weights = {f"w{i}": (normal(width, width, seed=i) * f).astype(dtype) for i, f in enumerate(factors)}
    inputs = {"x": normal(rows, width, dtype=dtype)}
    return make_model(nodes, inputs, weights), inputs


@needs_toolkit
def test_float16_tensors_cross_between_processors(tmp_path, caplog):
    variant = compile_for_stand_in(skipping_network(), tmp_path, "cpu,gpu", precision="float16")
    assert "cpu computes in float32" in caplog.text
    tensors = open_library(tmp_path, variant.record("gpu")).table.tensors
    assert (tensors["a"].view.dtype, tensors["b"].view.dtype) == ("float16", "float32")  # b is an output
    assert variant.variant.verification.limit == 1e-2
    with stand_in_driver():
        for plan in (["gpu"] * 5, ["cpu", "gpu"] * 2 + ["cpu"], ["gpu", "cpu"] * 2 + ["gpu"]):
            force_plan(tmp_path, plan)
            assert 1e-5 < error_of(tmp_path, skipping_network(), skipping_inputs()) < 3e-3


@needs_opencl
def test_layers_that_overflow_or_whose_weights_do_not_fit_stay_float32(tmp_path):
    model, inputs = dense_chain(0.25, 500, 500, 1e-2, 1e-7)
    slicewright.compile(model, "opencl", tmp_path, precision="float16")
    found = precisions(tmp_path)
    assert (found["m0"], found["m2"], found["m4"]) == ("float16", "float32", "float32")
    (note,) = LoadedBundle(tmp_path).variants[0].variant.verification.repairs
    assert "'m2'" in note and "in float32" in note
    assert error_of(tmp_path, model, inputs) < 3e-3


@needs_opencl
def test_max_error_is_kept(tmp_path):
    model, inputs = dense_chain(0.25)
    slicewright.compile(model, "opencl", tmp_path, precision="float16", max_error=2e-5)
    assert error_of(tmp_path, model, inputs) < 2e-5


@needs_toolkit
def test_a_float16_file_stays_float16_on_tensor_cores(tmp_path):
    model, inputs = dense_chain(0.1, 0.1, dtype=np.float16, rows=128, width=128)
    with no_driver():
        slicewright.compile(model, "gpu", tmp_path, strict=True)
    with stand_in_driver():
        assert_matches(slicewright.load(tmp_path).run(inputs), model, inputs)
    record = LoadedBundle(tmp_path).variants[0].record("gpu")
    assert sum(record.weight_bytes) == 2 * 128 * 128 * 2
    assert any("mma_float16" in text for text in open_library(tmp_path, record).sources.values())


def test_a_cpu_alone_is_held_to_float32(tmp_path):
    slicewright.compile(dense_chain(1)[0], "cpu", tmp_path, precision="tf32")
    assert LoadedBundle(tmp_path).variants[0].variant.verification.limit == 1e-4


@pytest.mark.parametrize("options", [{"precision": "half"}, {"max_error": 0}, {"max_error": float("nan")}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(slicewright.SlicewrightError, match=r"--precision|--max-error"):
        slicewright.compile(dense_chain(1)[0], "cpu", tmp_path, **options)


def test_the_host_converts_as_numpy_does():
    def convert(function, source, dtype):
        target = np.empty(source.shape, dtype)
        function(*map(ctypes.c_void_p, (target.ctypes.data, source.ctypes.data, source.size)))
        return target

    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    np.testing.assert_array_equal(convert(runtime().sw_widen, halves, np.float32), halves.astype(np.float32))
    # Every tie between two float16, with its neighbours.
    floats = ((np.arange(1 << 20)[:, None] << 12) + [-1, 0, 1]).astype(np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        expected = floats.astype(np.float16)
    np.testing.assert_array_equal(convert(runtime().sw_narrow, floats, np.float16), expected)
