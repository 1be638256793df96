"""The frontend's formulas for open sizes, against what ONNX Runtime makes of random requests."""

import numpy as np
import pytest
from support.models import assert_matches, reference
from support.open_models import NETS, Net, decoder, unet

from slicewright.pipeline.frontend.describe_nodes import describe_node
from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.verification.reference import fixed_for, run_nodes
from slicewright.pipeline.verification.trials import trial_sizes
from slicewright.pipeline.verification.verify import Verifier
from slicewright.schedules.sizes import at_sizes


def accepts(graph, inputs):
    sizes = graph.sizes.read({name: array.shape for name, array in inputs.items()})
    inside = all(x.symbol.low <= n <= x.symbol.high for x, n in zip(graph.sizes.sources, sizes, strict=True))
    return sizes if inside and not graph.sizes.unmet(sizes) else None


@pytest.mark.parametrize("make", NETS)
def test_a_request_is_refused_only_if_it_is_invalid_and_otherwise_has_the_right_shapes(make):
    net, rng, accepted = make(), np.random.default_rng(0), 0
    graph = load_graph(net.model)
    assert {node.op for node in graph.nodes if describe_node(graph, node) is None} <= {"NonZero"}
    for drawn in [net.draw(rng) for _ in range(24)]:
        inputs = net.inputs(drawn)
        try:
            expected = reference(net.model, inputs)
        except Exception:
            continue
        if (sizes := accepts(graph, inputs)) is None:
            # ONNX Runtime also broadcasts an inner size that has shrunk to 1, and passes some empty tensors.
            assert min(n for name, n in drawn.items() if name != "n") < 4 or drawn.get("past") == 31, drawn
            continue
        accepted += 1
        for name in graph.outputs:
            assert (
                graph.sizes.wait(graph.types[name])
                or at_sizes(graph.types[name].shape, sizes) == expected[name].shape
            )
        fixed = fixed_for(graph, inputs)
        assert_matches(run_nodes(fixed, fixed.nodes, inputs, fixed.outputs), net.model, inputs)
    assert accepted >= 3


def test_typical_sizes_come_from_the_sample_or_else_suit_the_model():
    model = unet().model
    assert load_graph(model).sizes.typical == [1, 256, 256]
    assert load_graph(model, {}, {"x": (2, 3, 40, 60)}).sizes.typical == [2, 40, 60]
    assert load_graph(model, {"x": (1, 3, (10, 90), (13, 18))}).sizes.typical == [32, 16]
    with pytest.raises(ModelError, match="No sizes near h=10 suit node 'Add"):
        load_graph(model, {"x": (1, 3, (9, 11), 8)})


def test_a_trial_whose_shape_onnx_leaves_undefined_is_skipped():
    net = Net(x=["n", "length", 4])
    model = net.returning(net.Reshape("x", net.shape(-1, net.size("x", 1), 2, 2), allowzero=1)).model
    trials = Verifier(model, load_graph(model))._trials
    assert not trials["n=0, length=0"]._samples and trials["n=0, length=3"]._samples


def test_trials_reach_the_ends_of_the_ranges():
    trials = trial_sizes(load_graph(unet().model, {"x": ((0, 20), 3, (8, 64), (4, 200))}))
    assert [(min(sizes), max(sizes)) for sizes in zip(*trials, strict=True)] == [(0, 20), (8, 64), (4, 200)]
    graph = load_graph(decoder().model)
    for sizes in trial_sizes(graph):
        _, new, past, total = sizes
        assert total == past + new and (total <= 32 or new == 0)


def test_no_trial_gives_einsum_an_empty_operand():
    """ONNX Runtime would end the process."""
    net = Net(x=["n", "length", 3, 4], other=["rows"])
    model = net.returning(net.Einsum("x", "x", equation="bihd,bjhd->bhij"), net.Relu("other")).model
    trials = trial_sizes(load_graph(model))
    assert [min(sizes) for sizes in zip(*trials, strict=True)] == [1, 1, 0]


def test_a_mask_that_is_indexed_by_positions_must_be_long_enough():
    net = Net(x=["n", "new"], mask=["n", "total"])
    positions = net.Add(net.Range(0, net.Squeeze(net.Shape("x", start=1)), 1), 100)
    graph = load_graph(net.returning(net.Add("x", net.Gather("mask", positions, axis=1))).model)
    assert graph.sizes.typical == [1, 64, 192]
    assert graph.sizes.unmet([1, 5, 104]) and not graph.sizes.unmet([1, 5, 105])


@pytest.mark.parametrize(
    ("shape", "message"), [(((4, 2), 3), "lower size first"), (((1, 4), (3, 4)), "fixes axis 1 at 3")]
)
def test_bad_ranges(shape, message):
    net = Net(x=["n", 3])
    with pytest.raises(ModelError, match=message):
        load_graph(net.returning(net.Relu("x")).model, {"x": shape})
