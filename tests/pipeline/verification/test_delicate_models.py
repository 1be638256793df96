"""Models that noise says little about compile from their shapes alone, and agree on their real inputs."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper
from support.models import assert_matches, floats, ints, normal, reference
from support.normalising import program

import slicewright
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.verification import verify
from slicewright.pipeline.verification.boundaries import Shadow, only_flips
from slicewright.pipeline.verification.quiet import quiet_peaks

PADDED = {"Conv": {"pads": [1] * 4}}
FILTERS = {"ones": np.ones((32, 32, 3, 3), "f"), "w": normal(32, 32, 3, 3), "b": normal(32)}


def holed():
    mask = np.ones((1, 32, 26, 26), "f")
    mask[..., 5:12, 7:14] = 0
    return mask


def test_counts_are_exact_and_the_layers_beside_them_stay_fast(build):
    text = (
        "count = Conv mask ones; seen = Clip count zero one; safe = Add count epsilon; sum = Conv x w b;"
        "even = Div sum safe; y = Mul even seen;"
        "third = Conv mask ones; part = Div third three; z = Floor part"
    )
    model, inputs = program(text, {"mask": holed(), "x": normal(1, 32, 26, 26)}, FILTERS, "y z", **PADDED)
    loaded, variant = build(model, strict=True)
    assert_matches(loaded.run(inputs), model, inputs)
    assert variant.programs["cpu"].choices["sum"].algorithm == "winograd"
    assert not variant.verification.repairs


def test_many_values_on_a_boundary_are_repaired_and_not_excused(build, monkeypatch):
    monkeypatch.setattr(verify, "exact_sums", lambda graph: ())
    text = "count = Conv x ones; y = Conv x w; hole = Equal count zero"  # the Equal is in the next unit
    model, inputs = program(text, {"x": holed()}, FILTERS, "y hole", **PADDED)
    loaded, variant = build(model, sample_inputs=inputs, strict=True)
    assert_matches(loaded.run(inputs), model, inputs)
    assert "'count'" in variant.verification.repairs[0] and not variant.verification.note


@pytest.mark.parametrize(("jump", "near"), [("Greater a zero", 0), ("Floor a", 1), ("ArgMax a", 0)])
def test_a_flip_is_excused_only_at_a_boundary_and_among_few(jump, near):
    x = np.tile(floats(0.5, -0.5)[:, None], 4000)
    x[:, :100] = -near - 1e-7 * floats(1, 2)[:, None]
    model, inputs = program(f"a = Neg x; y = {jump}", {"x": x})
    graph, expected = load_graph(model), reference(model, inputs)

    def excused(columns, change):
        moved = x.copy()
        moved[0, columns] += change
        moved[1, columns] += 2 * change
        found = reference(model, {"x": moved})
        assert (found["y"] != expected["y"]).any()
        return only_flips(graph, graph.nodes, inputs, found, expected)

    assert excused(slice(1), 1e-6)
    assert not excused(slice(100), 1e-6)
    assert not excused(slice(200, 201), 2)


@pytest.mark.parametrize(("drift", "passed"), [(2e-5, True), (4e-5, False)])
def test_errors_that_add_up_before_and_after_a_jump_are_not_excused(drift, passed):
    text = "a = Neg x; b = Neg a; c = Neg b; d = Neg c; e = Floor d; y = Add e x"
    model, values = program(text, {"x": floats(0.5, 0.25)})
    graph = load_graph(model)
    shadow = Shadow(graph, dict(values))
    for node in graph.nodes:
        operands = {name: values[name] for name in node.inputs}
        (exact,) = verify.run_nodes(graph, [node], operands, node.outputs).values()
        values[node.outputs[0]] = exact * np.float32(1 + drift)
        shadow.follow([node], operands, {node.outputs[0]: values[node.outputs[0]]})
    assert shadow.difference(1e-4).passed == passed


def test_large_means_keep_their_digits_in_the_kernels(build):
    weights = {"centre": floats(5e4), "means": floats(*[5e4] * 4), "spreads": floats(90, 100, 110, 120)}
    weights["w"] = normal(8, 4, 1, 1)
    text = (
        "a = Sub x centre; b = Div a six; y = Conv b w;"
        "c = Div x six; d = Sub c ratio; u = Conv d w;"
        "e = BatchNormalization x gain bias means spreads; v = Conv e w"
    )
    inputs = {"x": 5e4 + 6 * normal(2, 4, 4, 4)}
    model, _ = program(text, inputs, weights | {"ratio": floats(5e4 / 6)}, "y u v")
    assert_matches(build(model, strict=True)[0].run(inputs), model, inputs)


def test_a_pass_leaves_a_margin_for_other_inputs(build):
    def saturating(gain):
        return program("a = Conv x w; y = Tanh a", {"x": normal(1, 32, 26, 26)}, {"w": gain * FILTERS["w"]})[
            0
        ]

    error = build(saturating(0.1))[1].verification.error
    model = saturating(0.1 * 9e-5 / error)  # its error would be just within the tolerance
    loaded, variant = build(model, strict=True)
    assert variant.verification.repairs and variant.verification.error <= 5e-5
    for seed in range(20):
        inputs = {"x": normal(1, 32, 26, 26, seed=seed)}
        assert_matches(loaded.run(inputs), model, inputs)


def test_outputs_that_are_quiet_on_noise_need_no_repair(build):
    text = (
        "a = Sub x far; s = Sigmoid a; y = Mul s white; z = Mul s x;"
        "h = Div a two; t = Tanh h; u = Add t one; v = Greater s half"
    )
    model, _ = program(text, {"x": normal(4, 64)}, {"far": floats(15), "white": floats(255)}, "y z u v")
    loaded, variant = build(model, strict=True)
    inputs = {"x": 15 + normal(4, 64)}
    assert_matches(loaded.run(inputs), model, inputs)
    assert not variant.verification.repairs and "near zero" in variant.verification.note


UNFIT = """<ir_version: 8, opset_import: ["": 17]>
m (float[rows, width] x, int64 mode) => (float[n, m] y) {
    a = Relu(x)
    size = Shape(a)
    narrow = Equal(mode, chosen)
    y = If(narrow) <
        then_branch = one () => (float[n, m] p) { p = MatMul(a, small) },
        else_branch = other () => (float[n, m] q) { b = Reshape(a, size) q = MatMul(b, large) }
    >
}"""


@pytest.mark.parametrize(("width", "mode", "targets"), [(3, 8000, "cpu"), (5, 7, "ort")])
def test_a_branch_that_does_not_fit_fails_only_when_taken(build, width, mode, targets):
    model = onnx.parser.parse_model(UNFIT)
    for name, array in {"small": normal(3, 2), "large": normal(5, 2), "chosen": ints(8000)[0]}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    loaded, variant = build(model, targets=targets, input_shapes={"x": (2, width)})
    inputs = {"x": normal(2, width), "mode": np.array(mode)}
    assert_matches(loaded.run(inputs), model, inputs)
    assert variant.verification.error < 1e-6
    with pytest.raises(slicewright.SlicewrightError, match="MatMul"):
        loaded.run(inputs | {"mode": np.array(8007 - mode)})


def test_flips_that_spread_from_a_gate_do_not_make_an_output_quiet():
    text = "a = Sigmoid x; b = Mul a steps; c = Round b; d = Mod c two; y = MatMul d w"
    model, inputs = program(
        text, {"x": normal(4, 512)}, {"steps": floats(1e5), "w": normal(512, 64) / 1e3}, Mod={"fmod": 1}
    )
    graph = load_graph(model)
    assert quiet_peaks(graph, graph.nodes, inputs, ["y"]) == {}


def test_onnx_runtime_is_also_asked_with_its_optimisations_on(build):
    """Without them it adds a constant that swallows digits, and takes it off again."""
    weights = {"w": normal(4, 4, 1, 1) / 1e4, "b": floats(*[16] * 4), "back": np.full((4, 1, 1), -16, "f")}
    model, inputs = program("a = Conv x w b; y = Add a back", weights=weights)
    loaded, variant = build(model, strict=True)
    exact = np.einsum("kc,nchw->nkhw", weights["w"][..., 0, 0].astype("d"), inputs["x"])
    np.testing.assert_allclose(loaded.run(inputs)["y"], exact, atol=1e-5 * np.abs(exact).max())
    assert "optimisations on" in variant.verification.note and not variant.verification.repairs
