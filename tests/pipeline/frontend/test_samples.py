"""Made-up inputs are ones that the model accepts."""

import numpy as np
import pytest
from support.models import ints, make_model, node, normal, reference

from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.frontend.samples import sample_inputs


def test_indices_span_the_smallest_table_that_they_reach():
    nodes = [
        node("Flatten", "ids", "flat"),
        node("Cast", "flat", "wide", to=7),
        node("Gather", "large wide", "y"),
        node("Gather", "small wide", "z", axis=1),
    ]
    inputs = {"ids": np.zeros((2, 10, 10), np.int32)}
    graph = load_graph(make_model(nodes, inputs, {"large": normal(90, 2), "small": normal(2, 7)}, "y z"))
    ids = sample_inputs(graph)["ids"]
    assert (ids.dtype, ids.shape, set(ids.flat)) == (np.int32, (2, 10, 10), set(range(7)))


def test_a_mask_has_both_values_and_no_empty_row():
    graph = load_graph(
        make_model([node("Cast", "attention", to=1)], {"attention": np.zeros((200, 2), np.int64)})
    )
    mask = sample_inputs(graph)["attention"]
    assert set(mask.flat) == {0, 1}
    assert mask.any(axis=1).all()


@pytest.mark.parametrize(
    ("op", "operand"),
    [
        ("Reshape", ints(0, 0)),
        ("Expand", ints(0, 0, 0)),
        ("Tile", ints(0, 0, 0)),
        ("Squeeze", ints(0)),
        ("Unsqueeze", ints(0, 0)),
        ("ReduceSum", ints(0, 0)),
        ("Div", np.zeros((3, 1, 4), np.int64)),
    ],
)
def test_operands_that_steer_a_node_are_valid(op, operand):
    inputs = {"x": np.zeros((3, 1, 4), np.int64), "operand": operand}
    model = make_model([node(op, "x operand")], inputs)
    assert reference(model, sample_inputs(load_graph(model)))["y"].size


def test_samples_follow_the_seed():
    graph = load_graph(make_model([node("Relu", "x")], {"x": normal(8)}))
    first, again, other = (sample_inputs(graph, seed)["x"] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
