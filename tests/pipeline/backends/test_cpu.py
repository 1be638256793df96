"""What lowering saves, and that the results stay right."""

import numpy as np
import pytest
from support.models import make_model, node, normal
from support.modules import viewed

import slicewright
from slicewright.pipeline.backends.cpu.lower import lower_cpu
from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.targets.cpu import host_spec


@pytest.fixture
def lower(tmp_path):
    """Lowers a model, after compiling it has shown that it agrees with ONNX Runtime as it stands."""

    def lower(nodes, inputs, weights, outputs="y"):
        model = make_model(nodes, inputs, weights, outputs)
        bundle = slicewright.compile(model, targets="cpu", output=tmp_path / "out", strict=True)
        verification = LoadedBundle(bundle).variants[0].variant.verification
        assert verification.error < 2e-5 and not verification.repairs
        view = viewed(model)
        return view.units, lower_cpu(view, host_spec([0]), KernelOptions())

    return lower


def filters(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def algorithms(lowered, *names):
    return [lowered.choices[name].algorithm for name in names]


def test_a_dense_block_is_written_in_place(lower):
    nodes = [
        node("Conv", "x w0", "a"),
        node("Conv", "a w1", "b"),
        node("Concat", "a b", "ab", name="first", axis=1),
        node("Conv", "ab w2", "c"),
        node("Concat", "a b c", "abc", name="second", axis=1),
        node("Concat", "c a", "ca", name="reordered", axis=1),
        node("Conv", "abc w3", "y"),
    ]
    weights = {f"w{i}": filters(5, channels, 1, 1, seed=i) for i, channels in enumerate((4, 5, 10, 15))}
    _, lowered = lower(nodes, {"x": normal(2, 4, 5, 3)}, weights, "y ca")
    assert "copy" in algorithms(lowered, "second", "reordered")  # a tensor can lie in only one of them
    _, lowered = lower([*nodes[:5], nodes[6]], {"x": normal(2, 4, 5, 3)}, weights)
    assert algorithms(lowered, "first", "second") == ["view", "view"]


def test_attention_heads_are_views(lower):
    nodes = [
        node("MatMul", "x w", "q"),
        node("Reshape", "q heads", "split"),
        node("Transpose", "split", "left", name="left", perm=[1, 0, 2]),
        node("Transpose", "split", "right", name="right", perm=[1, 2, 0]),
        node("MatMul", "left right", "y"),
    ]
    _, lowered = lower(nodes, {"x": normal(9, 12)}, {"w": filters(12, 256), "heads": np.array([9, 4, 64])})
    assert algorithms(lowered, "left", "right") == ["view", "view"]


@pytest.mark.parametrize(("outputs", "overwritten"), [("y", True), ("y a", False)])
def test_a_sum_overwrites_its_residual_only_if_that_is_dead(lower, outputs, overwritten):
    nodes = [
        node("Conv", "x w", "a"),
        node("Conv", "a w", "b"),
        node("Conv", "b w", "c"),
        node("Add", "c a", "y"),
    ]
    _, lowered = lower(nodes, {"x": normal(1, 9, 4, 4)}, {"w": filters(9, 9, 1, 1)}, outputs)
    assert (lowered.tensors["y"] == lowered.tensors["a"]) == overwritten


def test_a_large_batch_goes_a_few_images_at_a_time(lower):
    nodes = [
        node("Conv", "x w0", "a", name="first", pads=[1] * 4),
        node("Conv", "a w1", "b", pads=[1] * 4, group=16),
        node("GlobalAveragePool", "b", "mean"),
        node("Mul", "b mean", "scaled"),
        node("Conv", "scaled w2", "c"),
        node("Add", "c a", "d"),
        node("Concat", "d b", "joined", axis=1),
        node("MaxPool", "joined", "y", kernel_shape=[2, 2], strides=[2, 2]),
    ]
    weights = {"w0": filters(16, 3, 3, 3), "w1": filters(16, 1, 3, 3), "w2": filters(16, 16, 1, 1)}
    units, lowered = lower(nodes, {"x": normal(6, 3, 56, 56)}, weights, "y scaled")
    assert len(units) == 1 and lowered.problems["first"][0].conv.output.shape[0] == 2


@pytest.mark.parametrize(("op", "reference"), [("GlobalAveragePool", np.mean), ("GlobalMaxPool", np.max)])
@pytest.mark.parametrize("shape", [(1, 37, 9, 20), (3, 5, 2, 7), (2, 256, 8, 3), (1, 20, 1, 9), (1, 1, 4, 4)])
def test_a_global_pool(tmp_path, op, reference, shape):
    x = normal(*shape) - 3
    model = make_model([node(op, "x", "y")], {"x": x}, {}, "y")
    loaded = slicewright.load(slicewright.compile(model, targets="cpu", output=tmp_path / "out", strict=True))
    expected = reference(x.astype(np.float64), axis=(2, 3), keepdims=True)
    np.testing.assert_allclose(loaded.run({"x": x})["y"], expected, rtol=1e-6)


@pytest.mark.parametrize("zeros", [0.0, 0.6, 1.0])
def test_a_vector_with_zeros_times_a_matrix(tmp_path, zeros):
    matrix, bias = filters(1001, 300), normal(300)
    x = normal(1, 1001) * (np.random.default_rng(0).random(1001) >= zeros)
    nodes = [node("MatMul", "x w", "a"), node("Add", "a b", "y")]
    model = make_model(nodes, {"x": x}, {"w": matrix, "b": bias}, "y")
    loaded = slicewright.load(slicewright.compile(model, targets="cpu", output=tmp_path / "out"))
    np.testing.assert_allclose(loaded.run({"x": x})["y"], x.astype(np.float64) @ matrix + bias, atol=1e-5)
    x[0, 1000] = np.nan
    assert np.isnan(loaded.run({"x": x})["y"]).all()


@pytest.mark.parametrize(("channels", "groups"), [(64, 16), (66, 2)])
def test_groups_take_winograd_one_by_one(lower, channels, groups):
    nodes = [
        node("Conv", "x w b", "a", name="grouped", pads=[1] * 4, group=groups),
        node("Add", "a x", "y"),
    ]
    weights = {"w": filters(channels, channels // groups, 3, 3), "b": normal(channels)}
    _, lowered = lower(nodes, {"x": normal(1, channels, 64, 64)}, weights)
    assert algorithms(lowered, "grouped") == ["winograd"]


def test_a_wide_dilation_skips_the_padding(lower):
    window = {"dilations": [30, 40], "pads": [30, 40, 28, 40], "strides": [1, 2]}
    nodes = [node("Conv", "x w b", "a", name="wide", **window), node("Add", "a r", "y")]
    inputs = {"x": normal(2, 48, 36, 31), "r": normal(2, 40, 34, 16)}
    _, lowered = lower(nodes, inputs, {"w": filters(40, 48, 3, 3), "b": normal(40)})
    assert algorithms(lowered, "wide")[0].endswith("by regions")
    convs = [step.kernel.conv for step in lowered.units[0].steps if hasattr(step.kernel, "conv")]
    assert [conv.window.size for conv in convs] == [(2, 1), (1, 1), (2, 1)]
