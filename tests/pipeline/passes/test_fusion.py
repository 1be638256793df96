"""What each pass makes of a small model. That the results stay right is for the random graphs."""

from functools import partial

import pytest
from support.models import make_model, node, normal
from support.modules import viewed

from slicewright.pipeline.passes.cut_units import cut_units
from slicewright.pipeline.passes.fuse_chains import fuse_chains
from slicewright.pipeline.passes.fuse_epilogues import fuse_epilogues
from slicewright.pipeline.passes.fuse_normalisation import fuse_normalisation
from slicewright.pipeline.passes.fuse_pooling import fuse_pooling
from slicewright.schedules.composites import NormalisedConv, PooledConv

WEIGHTS = {"w": normal(4, 4, 3, 3), "scale": normal(4), "shift": normal(4, seed=1)}
CONV = node("Conv", "x w", "a", name="conv", pads=[1] * 4)


def after(passes, nodes, outputs="y"):
    return viewed(make_model(nodes, {"x": normal(1, 4, 8, 8)}, WEIGHTS, outputs), passes)


def ops(layers):
    return ["+".join(node.op for node in layer.nodes) for layer in layers]


@pytest.mark.parametrize(
    ("outputs", "layers"),
    [("y", ["Conv+Add+Tanh"]), ("y b", ["Conv+Add", "Tanh"]), ("y a", ["Conv", "Add", "Tanh"])],
)
def test_an_epilogue_ends_at_a_value_that_is_needed_elsewhere(outputs, layers):
    nodes = [CONV, node("Add", "a x", "b"), node("Tanh", "b", "y")]
    assert ops(after([fuse_epilogues], nodes, outputs).layers) == layers


@pytest.mark.parametrize(("outputs", "layers"), [("y", ["Abs+Exp+Softmax"]), ("y a", ["Abs", "Exp+Softmax"])])
def test_a_chain_ends_at_a_value_that_is_needed_elsewhere(outputs, layers):
    nodes = [node("Abs", "x", "a"), node("Exp", "a", "b"), node("Softmax", "b", "y")]
    assert ops(after([fuse_chains], nodes, outputs).layers) == layers


@pytest.mark.parametrize(
    ("size", "outputs", "apart", "fused"),
    [(2, "y", set(), True), (4, "y", set(), False), (2, "y a", set(), False), (2, "y", {"conv"}, False)],
)
def test_only_a_halving_maximum_makes_a_composite(size, outputs, apart, fused):
    nodes = [CONV, node("MaxPool", "a", "y", kernel_shape=[size] * 2, strides=[size] * 2)]
    first = after([partial(fuse_pooling, apart=apart)], nodes, outputs).layers[0]
    assert (first.workload == PooledConv(), ops(first.parts)) == (fused, ["Conv", "MaxPool"] * fused)


@pytest.mark.parametrize(("last", "parts"), [(node("Relu", "b", "y"), 3), (node("Add", "b x", "y"), 2)])
def test_a_normalisation_takes_only_an_activation_of_its_own_output(last, parts):
    nodes = [CONV, node("InstanceNormalization", "a scale shift", "b"), last]
    first = after([fuse_normalisation], nodes).layers[0]
    assert isinstance(first.workload, NormalisedConv) and len(first.parts) == parts


def test_units_start_at_heavy_layers_and_where_our_kernels_end():
    nodes = [
        CONV,
        node("Softmax", "a", "b"),
        node("Conv", "b w", "c"),
        node("Det", "c", "d"),
        node("Abs", "d", "y"),
    ]
    units = after([cut_units], nodes).units
    assert [ops(unit.layers) for unit in units] == [["Conv", "Softmax"], ["Conv"], ["Det"], ["Abs"]]
    assert [unit.native for unit in units] == [True, True, False, True]
    assert (units[0].inputs, units[0].outputs) == (("x",), ("b",))
