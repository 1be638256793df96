"""A residual sum and its layer norm as one kernel."""

import pytest
from support.models import assert_matches, ints, make_model, node, normal
from support.modules import viewed

import slicewright
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.schedules.composites import NormalisedSum

WEIGHTS = {"gain": normal(20), "bias": normal(20, seed=1), "tokens": ints(-1, 20)}


@pytest.mark.parametrize("rows", [3, pytest.param("rows", marks=pytest.mark.slow)])
def test_the_sum_is_stored_by_its_norm(rows, tmp_path):
    nodes = [
        # As after a shifted window of Swin
        node("Concat", "a b", "rolled", axis=1),
        node("Reshape", "rolled tokens", "flat"),
        node("Add", "flat x", "sum"),
        node("LayerNormalization", "sum gain bias", "normal"),
        node("Add", "sum normal", "next"),
        node("RMSNormalization", "next gain", "y"),
    ]

    def inputs(count):
        return {"a": normal(4, count, 20), "b": normal(4, 2, 20), "x": normal(4 * count + 8, 20) + 100}

    shapes = {"a": (4, rows, 20), "x": ("all" if rows == "rows" else 20, 20)}
    model = make_model(nodes, inputs(3), WEIGHTS, "y next", opset=23, shapes=shapes)
    bundle = slicewright.compile(model, "cpu", tmp_path / "out", strict=True)
    (variant,) = LoadedBundle(bundle).variants
    algorithms = [choice.algorithm for choice in variant.variant.programs["cpu"].choices.values()]
    assert (algorithms.count("fused"), variant.variant.verification.repairs) == (2, [])
    for count in [3] if rows == 3 else [0, 1, 40]:
        assert_matches(slicewright.load(bundle).run(inputs(count)), model, inputs(count))


def test_a_sum_that_is_needed_before_its_norm_stays_apart():
    nodes = [
        node("Add", "x gain", "sum"),
        node("Softmax", "sum", "early"),
        node("LayerNormalization", "sum gain", "y"),
    ]
    model = viewed(make_model(nodes, {"x": normal(3, 20)}, WEIGHTS, "y early"))
    assert not any(isinstance(layer.workload, NormalisedSum) for layer in model.layers)
