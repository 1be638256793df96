"""Wrong layers are found and repaired, right ones are left alone, and what cannot be checked says so."""

import re
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper
from support.models import assert_matches, floats, ints, make_model, node, normal, one_node

import slicewright
from slicewright.pipeline import compiler
from slicewright.pipeline.cli.summary import print_summary
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.ir.rewrite import merge_layers
from slicewright.pipeline.verification import verify


@pytest.fixture
def wrong_abs(monkeypatch):
    """Our kernel for Abs negates instead."""
    fuse_chains = compiler.fuse_chains

    def spoiled(layer):
        operations = (replace(layer.operations[0], op="Neg"),)
        return replace(layer, workload=replace(layer.workload, operations=operations))

    def fuse_and_spoil(module):
        module = fuse_chains(module)
        return merge_layers(module, {spoiled(x): [x] for x in read_model(module).layers if x.ops == ["Abs"]})

    monkeypatch.setattr(compiler, "fuse_chains", fuse_and_spoil)


def around_abs(last="Softmax"):
    inputs = {"x": normal(4, 8)}
    nodes = [
        node("Softmax", "x", "a", name="before"),
        node("Abs", "a", "b", name="culprit"),
        node("ReduceMax", "b", "c", name="between", axes=[0]),
        node(last, "c", name="after", axis=1),
    ]
    return make_model(nodes, inputs), inputs


@pytest.mark.parametrize("last", ["Softmax", "ArgMax"])
def test_only_the_wrong_layer_moves_to_ort(build, wrong_abs, caplog, last):
    model, inputs = around_abs(last)
    loaded, variant = build(model)
    assert_matches(loaded.run(inputs), model, inputs)
    assert [layer.name for unit in variant.units if not unit.native for layer in unit.layers] == ["culprit"]
    (note,) = variant.verification.repairs
    assert "'culprit'" in note and "ONNX Runtime" in note and note in caplog.text


def test_strict_refuses_a_repair_that_needs_ort(build, wrong_abs):
    with pytest.raises(slicewright.SlicewrightError, match=r"--strict.*culprit"):
        build(around_abs()[0], strict=True)


def test_a_wrong_normalisation_fails_the_compile(build, monkeypatch, tmp_path):
    other = one_node("Neg", normal(3))[0]
    monkeypatch.setattr(compiler, "load_graph", lambda model, shapes, sampled: load_graph(other, shapes))
    with pytest.raises(slicewright.SlicewrightError, match=r"does not agree.*'y' differs.*normalised"):
        build(one_node("Relu", normal(3))[0])
    assert not (tmp_path / "out").exists()


def rectified_blur():
    inputs = {"x": normal(1, 32, 26, 26)}
    nodes = [node("Conv", "x w", "a", name="blur"), node("Relu", "a")]
    return make_model(nodes, inputs, {"w": np.abs(normal(32, 32, 3, 3))}), inputs


def test_a_tile_that_rounds_too_much_on_real_inputs_is_made_smaller(build):
    """Relu hides the dead pixel's own windows, but its rounding error reaches the rest of its tile."""
    model, inputs = rectified_blur()
    chosen = build(model)[1].programs["cpu"].choices["blur"]
    for value in (-30, -300, -3000):  # the error grows with the tile, which depends on the CPU
        inputs["x"][0, :, 9, 9] = value
        loaded, variant = build(model, sample_inputs=inputs, strict=True)
        if variant.verification.repairs:
            break
    assert (variant.programs["cpu"].choices["blur"].t or 0) < chosen.t
    assert "'blur'" in variant.verification.repairs[0] and "t at most" in variant.verification.repairs[0]
    assert_matches(loaded.run(inputs), model, inputs)


def test_a_nan_in_the_samples_leads_to_the_direct_kernel(build):
    model, inputs = rectified_blur()
    inputs["x"][0, 0, 9, 9] = np.nan
    loaded, variant = build(model, sample_inputs=inputs, strict=True)
    assert "direct kernel" in variant.verification.repairs[-1]
    assert_matches(loaded.run(inputs), model, inputs)


def test_without_winograd_a_nan_reaches_only_its_own_windows_and_group(build):
    model, inputs = one_node("Conv", normal(1, 32, 12, 12), normal(32, 4, 3, 3), group=8)
    loaded, variant = build(model, winograd=False)
    inputs["x"][0, 5, 6, 6] = np.nan
    outputs = loaded.run(inputs)
    assert np.isnan(outputs["y"]).sum() == 4 * 9 and not variant.verification.repairs
    assert_matches(outputs, model, inputs)


def test_values_that_round_the_other_way_are_no_fault(build, tmp_path, capsys):
    nodes = [
        node("Conv", "x w", "a", pads=[1] * 4),
        node("Mul", "a gain", "b"),
        node("QuantizeLinear", "b step zero", "c"),
        node("DequantizeLinear", "c step zero", "d"),
        node("Conv", "d w", pads=[1] * 4),
    ]
    weights = {
        "w": normal(16, 16, 3, 3),
        "gain": np.float32(0.7),
        "step": np.float32(0.1),
        "zero": np.int8(0),
    }
    verification = build(make_model(nodes, {"x": normal(1, 16, 128, 128)}, weights))[1].verification
    assert "layer by layer" in verification.note
    assert verification.error < 1e-4
    assert not verification.repairs
    print_summary(tmp_path / "out")
    lead = re.search(r"Error against ONNX Runtime: output 'y' differs by (\S+) of", capsys.readouterr().out)
    assert float(lead[1]) > 1e-4


def test_a_wrong_layer_is_found_though_a_shut_sigmoid_hides_it(build, wrong_abs):
    nodes = [
        node("Softmax", "x", "a"),
        node("Abs", "a", "b", name="culprit"),
        node("MatMul", "b w", "c"),
        node("Sub", "c far", "d"),
        node("Sigmoid", "d"),
    ]
    weights = {"w": normal(8, 3) / 9, "far": floats(15)}
    (note,) = build(make_model(nodes, {"x": normal(4, 8)}, weights))[1].verification.repairs
    assert "'culprit'" in note


def test_without_valid_samples_the_bundle_is_unverified_until_real_ones_are_given(build, caplog):
    inputs = {"x": normal(3, 7), "sizes": ints(2, 5)}
    model = make_model([node("Split", "x sizes", "y z", axis=1)], inputs, outputs="y z")
    loaded, variant = build(model)
    assert variant.verification.error is None
    assert "unverified" in caplog.text and "--sample-inputs" in caplog.text
    assert_matches(loaded.run(inputs), model, inputs)
    assert build(model, sample_inputs=inputs)[1].verification.error == 0


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ({"table": floats(1, 2)}, "holds 'table', but the model takes 'table', 'index'"),
        ({"table": np.ones(2), "index": ints(0)}, "'table' as float64"),
        ({"table": floats(1, 2), "index": ints(2)}, "fails on the --sample-inputs"),
    ],
)
def test_unusable_samples_are_refused(build, samples, message):
    model = make_model([node("Gather", "table index")], {"table": floats(1, 2), "index": ints(0)})
    with pytest.raises(slicewright.SlicewrightError, match=message):
        build(model, sample_inputs=samples)


def test_layers_after_a_random_draw_are_still_checked(build, wrong_abs):
    nodes = [node("RandomNormalLike", "x", "noise"), node("Abs", "noise", name="culprit")]
    loaded, variant = build(make_model(nodes, {"x": normal(50)}))
    assert (loaded.run({"x": normal(50)})["y"] >= 0).all()
    assert variant.verification.note == "random outputs can only be compared layer by layer: 'y'"


def test_formalities_do_not_keep_the_original_from_being_the_reference(build):
    nodes = [node("Relu", "x", "a", name="same"), node("Neg", "a", name="same")]
    verification = build(make_model(nodes, {"x": normal(5)}, opset=29))[1].verification
    assert (verification.error, verification.note) == (0, "")


def test_a_model_that_onnx_runtime_has_no_kernel_for_is_compared_once_normalised(build):
    verification = build(one_node("GlobalLpPool", normal(1, 2, 3, 3), opset=22)[0])[1].verification
    assert verification.error < 1e-6
    assert "normalised model" in verification.note


def test_a_loop_that_made_up_inputs_never_end_is_given_up(monkeypatch):
    monkeypatch.setattr(verify, "LOOP_SECONDS", 0.2)
    step, go, again, state, after = (
        helper.make_tensor_value_info(name, element, ())
        for name, element in (("step", 7), ("go", 9), ("again", 9), ("state", 1), ("after", 1))
    )
    nodes = [node("Identity", "go", "again"), node("Neg", "state", "after")]
    body = helper.make_graph(nodes, "body", [step, go, state], [again, after])
    model = make_model([node("Loop", "_ on x", body=body)], {"x": normal()}, {"on": np.array(True)})
    assert verify.Verifier(model, load_graph(model)).inputs is None
