"""Attention between its projections, on the stand-in GPU."""

from itertools import product

import numpy as np
import pytest
from support.bundles import force_plan
from support.cuda import compile_for_stand_in, needs_toolkit, stand_in_driver
from support.models import floats, reference
from support.open_models import Net

import slicewright
from slicewright.pipeline.bundle.device_library import open_library


@needs_toolkit
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 5e-3)])
def test_three_launches_and_any_cut_between_them(tmp_path, precision, tolerance):
    net = Net(x=[2, 9, 16], mask=[2, 1, 9, 9])
    q, k, v = (
        net.Transpose(net.Reshape(net.MatMul("x", net.weight(16, 16)), [2, 9, 2, 8]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    weights = net.Softmax(net.Add(net.MatMul(q, k), "mask"))
    mixed = net.MatMul(net.Where(net.IsNaN(weights), floats(0), weights), v)
    net.returning(
        net.MatMul(net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [2, 9, 16]), net.weight(16, 4))
    )
    variant = compile_for_stand_in(net.model, tmp_path, "cpu,gpu", precision=precision)
    launches = open_library(tmp_path, variant.record("gpu")).table.launches
    assert [x.symbol.split("_")[0] for x in launches] == ["dense", "attention", "dense"]
    inputs = net.inputs({})
    inputs["mask"][1, 0, 4] = -np.inf
    (expected,) = reference(net.model, inputs).values()
    with stand_in_driver():
        for plan in product(["gpu", "cpu"], repeat=len(variant.units)):
            force_plan(tmp_path, plan)
            (found,) = slicewright.load(tmp_path).run(inputs).values()
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())


@needs_toolkit
def test_an_empty_request_has_empty_heads(tmp_path):
    """The keys and values are parts of one projection's buffer, and start past the end of an empty one."""
    net = Net(x=["n", 5, 16])
    q, k, v = (
        net.Transpose(net.Reshape(net.MatMul("x", net.weight(16, 16)), [0, 5, 2, 8]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    compile_for_stand_in(net.returning(net.MatMul(net.Softmax(net.MatMul(q, k)), v)).model, tmp_path)
    with stand_in_driver():
        (found,) = slicewright.load(tmp_path).run(net.inputs({"n": 0})).values()
    assert found.shape == (0, 2, 5, 8)
