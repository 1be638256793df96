"""A bundle cross-compiled for aarch64 with NEON."""

import platform
import re
import subprocess

import pytest
from support import emulated
from support.models import assert_matches, floats, ints, make_model, node, normal

import slicewright
from slicewright.pipeline.runtime.loaded import LoadedBundle

pytestmark = pytest.mark.skipif(platform.machine() == "aarch64", reason="the other tests run natively")
INPUTS = {"x": normal(1, 3, 27, 23)}


@pytest.fixture
def board(tmp_path):
    (tmp_path / "board.toml").write_text('[processors.cpu]\nisa = "neon"\ncores = "0-1"')
    return tmp_path / "board.toml"


def many_kinds_of_kernel():
    nodes = [
        node("Conv", "x w0 b0", "a0", strides=[2, 2]),
        node("Clip", "a0 low high", "a"),
        node("Conv", "a w1", "b1", pads=[1] * 4),
        node("Add", "b1 a", "b"),
        node("Conv", "b w2", "c0", pads=[1] * 4, group=34),
        node("HardSwish", "c0", "c"),
        node("MaxPool", "c", "d", kernel_shape=[3, 3], strides=[2, 2]),
        node("Conv", "d w3", "e0"),
        node("Sigmoid", "e0", "e"),
        node("ConvTranspose", "e w4", "image", strides=[2, 2]),
        node("Reshape", "image rows", "f"),
        node("MatMul", "f w5", "g0"),
        node("Erf", "g0", "g1"),
        node("LayerNormalization", "g1 scale", "g"),
        node("Transpose", "g", "t"),
        node("MatMul", "g t", "h"),
        node("Softmax", "h", "y"),
    ]
    shapes = [(34, 3, 3, 3), (34, 34, 3, 3), (34, 1, 3, 3), (10, 34, 1, 1), (10, 6, 2, 2), (120, 13)]
    weights = {f"w{i}": normal(*shape) / 8 for i, shape in enumerate(shapes)}
    weights |= {"b0": normal(34), "scale": normal(13) / 2, "rows": ints(6, 120)}
    weights |= {"low": floats(0).reshape(()), "high": floats(6).reshape(())}
    return make_model(nodes, INPUTS, weights, "y image")


@pytest.mark.skipif(not emulated.AVAILABLE, reason="needs gcc-aarch64-linux-gnu and qemu-user")
def test_kernels_give_onnx_runtimes_results_under_qemu(board, tmp_path):
    model = many_kinds_of_kernel()
    bundle = slicewright.compile(model, "cpu", tmp_path / "out", strict=True, platform=board)
    assert_matches(emulated.run_emulated(bundle, INPUTS, tmp_path), model, INPUTS)

    (variant,) = LoadedBundle(bundle).variants
    algorithms = {choice.algorithm for choice in variant.variant.programs["cpu"].choices.values()}
    assert algorithms >= {"winograd", "depthwise", "pointwise", "dense", "matmul", "pool", "generic"}
    library = bundle / variant.record("cpu").libraries["cpu"]
    code = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", library], text=True)
    assert re.search(r"fmla\s+v\d+\.4s", code)
    with pytest.raises(slicewright.SlicewrightError, match="no neon"):
        slicewright.load(bundle)


@pytest.mark.slow
@pytest.mark.skipif(not emulated.AVAILABLE, reason="needs gcc-aarch64-linux-gnu and qemu-user")
def test_attention_recurrence_and_selection_under_qemu(board, tmp_path):
    nodes = [
        node("Attention", "x x x", "attended", is_causal=1, q_num_heads=2, kv_num_heads=2),
        node("LSTM", "attended w r", "_ state", hidden_size=9),
        node("TopK", "state k", "best places"),
        node("ScatterElements", "state places best", "y", axis=2, reduction="add"),
    ]
    inputs, weights = {"x": normal(3, 150, 20)}, {"w": normal(1, 36, 20), "r": normal(1, 36, 9), "k": ints(2)}
    model = make_model(nodes, inputs, weights, opset=23)
    bundle = slicewright.compile(model, "cpu", tmp_path / "out", strict=True, platform=board)
    assert_matches(emulated.run_emulated(bundle, inputs, tmp_path), model, inputs)


def test_without_the_linker_the_package_is_named(board, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC_aarch64", raising=False)
    with pytest.raises(slicewright.SlicewrightError, match="Install Debian's gcc-aarch64-linux-gnu"):
        slicewright.compile(many_kinds_of_kernel(), "cpu", tmp_path / "out", platform=board)
    assert not (tmp_path / "out").exists()
