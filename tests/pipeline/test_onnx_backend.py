"""`slicewright.backend` behaves as ONNX's interface says."""

import gc

import numpy as np
import pytest
from support.models import make_model, node, normal

from slicewright import SlicewrightError, backend

X, Y = normal(2, 3), normal(2, 3, seed=1)


def test_inputs_in_each_form_and_outputs_by_position_or_name():
    model = make_model([node("Sub", "a b", "out:0")], {"a": X, "b": Y}, outputs="out:0 a")
    prepared = backend.prepare(model, strict=True)
    for inputs in ([X, Y], {"b": Y, "a": X}):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs["out:0"], X - Y)
        np.testing.assert_array_equal(outputs[1], X)
    with pytest.raises(SlicewrightError, match="Got 1 inputs, but the model takes 2"):
        prepared.run(X)


def test_an_open_shape_is_compiled_once_for_each_size_and_cleaned_up():
    prepared = backend.prepare(make_model([node("Neg", "x")], {"x": X}, shapes={"x": ["n", 3]}))
    for x in (X, X[:1], Y):
        np.testing.assert_array_equal(prepared.run(x)[0], -x)
    bundles = prepared.bundles
    assert [bundle.is_dir() for bundle in bundles] == [True, True]
    del prepared
    gc.collect()
    assert not any(bundle.exists() for bundle in bundles)


def test_run_node_with_an_omitted_operand():
    (clipped,) = backend.run_node(node("Clip", "x _ top"), [X, np.float32(0.1)])
    np.testing.assert_array_equal(clipped, np.minimum(X, 0.1))


def test_devices():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:99")
    with pytest.raises(SlicewrightError, match="no device 'TPU'"):
        backend.run_model(make_model([node("Neg", "x")], {"x": X}), [X], "TPU")
