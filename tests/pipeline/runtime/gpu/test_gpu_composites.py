"""Composites of convolutions, on the stand-in GPU."""

from dataclasses import replace

import numpy as np
import pytest
from support.cuda import compile_for_stand_in, needs_toolkit, stand_in_driver
from support.models import assert_matches, reference
from support.open_models import PADDED, Net

import slicewright
from slicewright.pipeline.bundle.device_library import open_library
from slicewright.pipeline.passes import fuse_mobile_blocks
from slicewright.schedules.gpu import choose
from slicewright.schedules.gpu.winograd.search import candidates


def launches(folder, variant):
    return [x.symbol.rpartition("_")[0] for x in open_library(folder, variant.record("gpu")).table.launches]


@needs_toolkit
@pytest.mark.parametrize(
    ("t", "height", "width", "fused"),
    [
        (4, 9, 6, True),
        (6, "h", "w", True),
        pytest.param(8, 17, 15, True, marks=pytest.mark.slow),
        (5, 8, 8, False),
    ],
)
def test_winograd_takes_the_maxima_from_its_tiles(tmp_path, monkeypatch, t, height, width, fused):
    def with_this_t(problem, *limits):
        return replace(next(x for x in candidates(problem, *limits) if x.t == t and x.usable), f=0)

    monkeypatch.setattr(choose, "search", with_this_t)
    net = Net(x=[2, 4, height, width])
    summed = net.Add(net.Conv("x", net.weight(4, 4, 3, 3), net.weight(4), **PADDED), "x")
    net.returning(net.MaxPool(net.Sigmoid(summed), kernel_shape=[2, 2], strides=[2, 2]))
    assert ("pool" in launches(tmp_path, compile_for_stand_in(net.model, tmp_path))) != fused
    with stand_in_driver():
        loaded = slicewright.load(tmp_path)
        for sizes in ({"h": 2, "w": 3}, {"h": 11, "w": 8}):
            assert_matches(loaded.run(inputs := net.inputs(sizes)), net.model, inputs)


@needs_toolkit
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 5e-3)])
def test_a_depthwise_filter_and_a_gate_need_no_launch(tmp_path, monkeypatch, precision, tolerance):
    monkeypatch.setattr(fuse_mobile_blocks, "_LEAST_BYTES", 0)
    monkeypatch.setattr(choose, "streaming_seconds", lambda *_: 1.0)
    net = Net(x=[1, 4, 19, 14], gate=[1, 12, 1, 1])
    wide = net.Relu(net.Conv("x", net.weight(20, 4, 1, 1)))
    filtered = net.Conv(
        wide, net.weight(20, 1, 3, 3), net.weight(20), group=20, strides=[2, 1], pads=[1, 0, 1, 1]
    )
    narrow = net.Conv(net.Sigmoid(filtered), net.weight(12, 20, 1, 1), net.weight(12))
    net.returning(net.Conv(net.Mul("gate", narrow), net.weight(5, 12, 1, 1), net.weight(5)))
    variant = compile_for_stand_in(net.model, tmp_path, precision=precision)
    assert launches(tmp_path, variant) == ["map", "pointwise", "pointwise", "pointwise"]
    inputs = net.inputs({})
    (expected,) = reference(net.model, inputs).values()
    with stand_in_driver():
        (found,) = slicewright.load(tmp_path).run(inputs).values()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())
