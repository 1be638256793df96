import numpy as np
import pytest
from support.models import assert_matches, normal
from support.native import Cases, Fed

from slicewright.pipeline.frontend.describe_nodes import describe_node
from slicewright.pipeline.frontend.load import load_graph
from slicewright.schedules.cpu_only import GATES
from slicewright.targets.errors import SlicewrightError

LENGTHS = np.array([5, 0, 1, 3, 5, 2, 4], np.int32)


def add(cases, op, x, width, hidden, *others, bias=True, **attributes):
    ways, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * hidden
    weights = [normal(ways, rows, n, seed=i) / np.float32(n**0.5) for i, n in enumerate((width, hidden))]
    return cases.add(
        op, x, *weights, normal(ways, 2 * rows) if bias else None, *others, hidden_size=hidden, **attributes
    )


def test_every_option_with_sequences_of_different_lengths(tmp_path):
    cases = Cases()
    x, lengths = cases.name(Fed(normal(5, 7, 6))), cases.name(Fed(LENGTHS))
    first = cases.name(Fed(normal(2, 7, 19)))
    both = {"direction": "bidirectional", "wanted": (True, True)}
    add(
        cases, "LSTM", x, 6, 19, lengths, first, normal(2, 7, 19, seed=1), normal(2, 57), clip=1.5,
        activations=["HardSigmoid", "Tanh", "Tanh", "Sigmoid", "Relu", "Tanh"],
        activation_alpha=[0.3], activation_beta=[0.4], **both | {"wanted": (True, True, True)},
    )  # fmt: skip
    add(cases, "GRU", x, 6, 19, lengths, first, clip=2.0, **both)
    add(cases, "RNN", x, 6, 19, lengths, first, activations=["Tanh", "Relu"], **both)
    model = cases.compile(tmp_path)
    assert_matches(model.run(cases.inputs), cases.model, cases.inputs)
    for bad in (6, -1):
        with pytest.raises(SlicewrightError, match="out of range"):
            model.run(cases.inputs | {lengths: np.where(LENGTHS == 3, np.int32(bad), LENGTHS)})


def test_layers_large_enough_to_share_each_step(tmp_path):
    cases = Cases()
    x = cases.name(Fed(normal(1, 9, 5)))
    x = cases.add("Transpose", x, perm=[1, 0, 2], inner=True)
    y = add(cases, "LSTM", x, 5, 144, input_forget=1, inner=True)
    y = cases.add("Squeeze", y, np.array([1]), inner=True)
    add(cases, "GRU", y, 144, 150, linear_before_reset=1, direction="reverse", wanted=(False, True))
    add(cases, "RNN", x, 5, 70, bias=False)
    assert_matches(cases.compile(tmp_path).run(cases.inputs), cases.model, cases.inputs)


def test_rare_forms_are_left_to_onnx_runtime():
    cases = Cases()
    add(cases, "GRU", Fed(normal(2, 1, 3)), 3, 4, activations=["Sigmoid", "Softsign"])
    cases.add("RNN", Fed(normal(2, 1, 3)), Fed(normal(1, 4, 3)), normal(1, 4, 4), hidden_size=4)
    graph = load_graph(cases.model)
    assert [describe_node(graph, node) for node in graph.nodes] == [None, None]


def test_the_length_and_the_batch_may_be_open(tmp_path):
    cases = Cases()
    x = cases.name(Fed(normal(3, 2, 5), ["steps", "batch", 5]))
    first = cases.name(Fed(normal(1, 2, 144), [1, "states", 144]))
    add(cases, "LSTM", x, 5, 144, None, first, direction="reverse", wanted=(True, True, True))
    model = cases.compile(tmp_path)
    for steps, batch in ((1, 1), (40, 1), (2, 15)):
        inputs = {x: normal(steps, batch, 5), first: normal(1, batch, 144)}
        assert_matches(model.run(inputs), cases.model, inputs)
    with pytest.raises(SlicewrightError, match="LSTM"):
        model.run({x: normal(2, 3, 5), first: normal(1, 2, 144)})
