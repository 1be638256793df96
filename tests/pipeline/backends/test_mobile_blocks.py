import pytest
from support.models import assert_matches, normal
from support.modules import viewed
from support.native import Cases, Fed

from slicewright.pipeline.backends.cpu.lower import lower_cpu
from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.pipeline.passes import fuse_mobile_blocks
from slicewright.targets.cpu import host_spec


@pytest.fixture(autouse=True)
def small_images_fuse(monkeypatch):
    monkeypatch.setattr(fuse_mobile_blocks, "_LEAST_BYTES", 0)


def expanded(cases, x, channels, wide, size=3, **window):
    x = cases.add(
        "Relu", cases.add("Conv", x, normal(wide, channels, 1, 1), normal(wide), inner=True), inner=True
    )
    return cases.add("Conv", x, normal(wide, 1, size, size), normal(wide), group=wide, inner=True, **window)


def algorithms(cases):
    choices = lower_cpu(viewed(cases.model), host_spec([0]), KernelOptions()).choices.values()
    return [choice.algorithm for choice in choices if choice.algorithm != "fused"]


def test_a_residual_block_and_a_gated_one(tmp_path):
    cases = Cases()
    x = cases.add("Conv", Fed(normal(1, 1, 15, 9)), normal(5, 1, 1, 1), inner=True)
    made = cases.add("Conv", expanded(cases, x, 5, 20, pads=[1] * 4), normal(5, 20, 1, 1), inner=True)
    x = expanded(cases, cases.add("Add", made, x, inner=True), 5, 19, strides=[2, 1], pads=[0, 1, 1, 1])
    gated = cases.add("Mul", cases.add("GlobalAveragePool", x, inner=True), x, inner=True)
    cases.add("Conv", gated, normal(3, 19, 1, 1), normal(3))
    assert algorithms(cases) == ["pointwise", "depthwise block", "depthwise block", "pool", "gated pointwise"]
    assert_matches(cases.compile(tmp_path).run(cases.inputs), cases.model, cases.inputs)


def test_open_sizes_and_a_dilated_window(tmp_path):
    cases = Cases()
    x = cases.name(Fed(normal(1, 4, 6, 6), ["batch", 4, "height", "width"]))
    cases.add("Conv", expanded(cases, x, 4, 16, 2, dilations=[3, 1], pads=[4, 1, 2, 0]), normal(4, 16, 1, 1))
    model = cases.compile(tmp_path)
    for shape in ((1, 4, 1, 1), (3, 4, 23, 37)):
        assert_matches(model.run({x: normal(*shape)}), cases.model, {x: normal(*shape)})
