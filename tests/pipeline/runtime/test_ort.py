import numpy as np
import onnx
import onnxruntime
import pytest
from support.bundles import skipping_inputs, skipping_network
from support.models import assert_matches, floats, make_model, node, normal

import slicewright
from slicewright import SlicewrightError
from slicewright.pipeline.runtime.backend import StopFlag
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.targets.processor import Processor

# ONNX Runtime's own wheel has this provider. It takes no standard node, and hands them all to the CPU.
IDLE_PROVIDER = "AzureExecutionProvider"


def data_dependent():
    nodes = [
        node("MatMul", "x w", "product", name="product"),
        node("Relu", "product", "positive"),
        node("NonZero", "positive", "where", name="find"),
        node("Cast", "where", "y", to=onnx.TensorProto.FLOAT),
    ]
    inputs = {"x": normal(3, 64)}
    return make_model(nodes, inputs, {"w": normal(64, 64)}), inputs


@pytest.fixture(scope="module")
def variant(tmp_path_factory):
    return LoadedBundle(
        slicewright.compile(skipping_network(), "ort", tmp_path_factory.mktemp("ort"))
    ).variants[0]


def test_only_what_no_target_runs_goes_to_ort_and_a_line_says_so(tmp_path, caplog):
    network, inputs = data_dependent()
    bundle = slicewright.compile(network, "cpu", tmp_path / "bundle")
    assert "ONNX Runtime (ort), as no target can: 1 layer: NonZero ('find')" in caplog.text
    assert [part.processor for part in LoadedBundle(bundle).variants[0].plan.slices] == ["cpu", "ort", "cpu"]
    assert not list(bundle.glob("ort-weights*"))
    model = slicewright.load(bundle)
    for inputs in ({"x": normal(3, 64, seed=1)}, {"x": normal(3, 64) * 0}):
        assert_matches(model.run(inputs), network, inputs)


def test_strict_refuses_unless_ort_is_a_target(tmp_path):
    network, inputs = data_dependent()
    with pytest.raises(SlicewrightError, match=r"--strict.*NonZero \('find'\)"):
        slicewright.compile(network, "cpu", tmp_path / "bundle", strict=True)
    bundle = slicewright.compile(network, "cpu,ort", tmp_path / "bundle", strict=True)
    assert_matches(slicewright.load(bundle).run(inputs), network, inputs)


def test_a_sequence_crosses_a_native_unit_and_leaves_the_model(tmp_path):
    nodes = [
        node("SplitToSequence", "x", "rows"),
        node("MatMul", "x w", "product"),
        node("SequenceInsert", "rows product", "y"),
    ]
    x, w = normal(2, 4), normal(4, 4)
    bundle = slicewright.compile(make_model(nodes, {"x": x}, {"w": w}), "cpu", tmp_path / "bundle")
    for found, wanted in zip(slicewright.load(bundle).run({"x": x})["y"], [x[:1], x[1:], x @ w], strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_an_empty_sequence_goes_in_and_maps_come_out(tmp_path):
    make = onnx.helper
    nodes = [
        make.make_node("SequenceInsert", ["rows", "x"], ["more"]),
        make.make_node("ZipMap", ["x"], ["named"], domain="ai.onnx.ml", classlabels_strings=["a", "é"]),
    ]
    rows, more = (make.make_tensor_sequence_value_info(name, 1, None) for name in ("rows", "more"))
    maps = make.make_sequence_type_proto(make.make_map_type_proto(8, make.make_tensor_type_proto(1, [])))
    inputs, outputs = (
        [rows, make.make_tensor_value_info("x", 1, [1, 2])],
        [more, make.make_value_info("named", maps)],
    )
    opsets = [make.make_opsetid("", 17), make.make_opsetid("ai.onnx.ml", 2)]
    network = make.make_model(
        make.make_graph(nodes, "g", inputs, outputs), opset_imports=opsets, ir_version=8
    )
    model, x = (
        slicewright.load(slicewright.compile(network, "cpu", tmp_path / "bundle")),
        np.float32([[1, 2]]),
    )
    for given in ([], [x * 3]):
        np.testing.assert_equal(
            model.run({"rows": given, "x": x}), {"more": [*given, x], "named": [{"a": 1, "é": 2}]}
        )


def test_text_tensors(tmp_path):
    inputs = {"x": np.array(["a", "é"], object)}
    network = make_model([node("StringConcat", "x x")], inputs, opset=20)
    model = slicewright.load(slicewright.compile(network, "cpu", tmp_path / "bundle"))
    assert model.run({"x": np.array(["b", "ß"])})["y"].tolist() == ["bb", "ßß"]


def test_an_operator_that_nothing_runs_is_named(tmp_path):
    network = make_model([node("Mystery", "x", domain="com.example", name="odd")], {"x": floats(1)})
    with pytest.raises(SlicewrightError, match="Mystery"):
        slicewright.compile(network, "cpu", tmp_path / "bundle")


@pytest.mark.parametrize("provider", [IDLE_PROVIDER, "QNNExecutionProvider"])
def test_a_provider_that_is_missing_or_takes_no_node_gets_no_slice(provider, tmp_path):
    if provider != IDLE_PROVIDER and provider in onnxruntime.get_available_providers():
        pytest.skip(f"{provider} is installed")
    bundle = slicewright.compile(skipping_network(), f"ort:{provider}", tmp_path / "bundle")
    (variant,) = LoadedBundle(bundle).variants
    assert not variant.supports(Processor("claimed", "ort", provider=provider), 0)
    assert [part.processor for part in variant.plan.slices] == ["ort"]
    assert_matches(slicewright.load(bundle).run(skipping_inputs()), skipping_network(), skipping_inputs())


def test_a_run_stops_between_units_and_times_each(variant):
    (processor,) = variant.processors
    executor, workspace, seconds = variant.new_executor(processor), variant.new_workspace(), np.zeros(5)
    workspace.begin(skipping_inputs())
    assert workspace.run(processor, executor, 0, 2, StopFlag(0), seconds) == 2
    assert workspace.run(processor, executor, 2, 5, StopFlag(1), seconds) == 2
    assert (seconds > 0).tolist() == [True, True, False, False, False]
    assert workspace.run(processor, executor, 2, 5) == 5
    assert_matches(workspace.outputs(), skipping_network(), skipping_inputs())
