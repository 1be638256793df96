from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax

from slicewright.pipeline.frontend.import_graph import import_graph
from slicewright.pipeline.ir.functions import read_calls
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.passes.cut_units import cut_units
from slicewright.pipeline.passes.partition import outline_slices
from slicewright.pipeline.planning.plan import Slice
from slicewright.schedules.workloads import TensorType

INPUTS = ("input.1", "input_1")


@st.composite
def partitioned_graphs(draw):
    """One unit a node. Some tensors have no static type, and outputs may be inputs or constants."""
    names, nodes = list(INPUTS), []
    for i in range(draw(st.integers(1, 8))):
        reads = draw(st.lists(st.sampled_from(names), min_size=1, max_size=3))
        writes = [f'/block{i}/"é" {j}' for j in range(draw(st.integers(1, 2)))]
        nodes.append(Node(f"node{i}", "Op", (*reads, "weight"), tuple(writes), {}, None, f"node{i}"))
        names += writes
    outputs = draw(st.lists(st.sampled_from([*names, "weight"]), min_size=1, unique=True))
    types = {name: TensorType((2, 3)) for name in ["weight", *(x for x in names if draw(st.booleans()))]}
    cuts = draw(st.sets(st.integers(0, len(nodes))))
    return Graph("g", nodes, INPUTS, tuple(outputs), types, {"weight": None}, {}), sorted(
        {0, *cuts, len(nodes)}
    )


def module_of(graph):
    names = {node.name for node in graph.nodes}
    return cut_units(import_graph(graph, on_ort=names), apart=names)


@given(partitioned_graphs())
def test_each_slice_passes_exactly_the_tensors_that_cross_its_ends(case):
    graph, cuts = case
    plan = [Slice(processor=f"p{i % 2}", start=a, end=b) for i, (a, b) in enumerate(pairwise(cuts))]
    before = module_of(graph)
    module = outline_slices(before, plan)
    assert relax.analysis.check_well_formed(before) and relax.analysis.check_well_formed(module)
    model = read_model(module)
    assert (model.inputs, model.outputs) == (INPUTS, graph.outputs)
    assert len(read_calls(module["main"])) == len(plan)
    for wanted, found in zip(plan, model.slices, strict=True):
        inside, later = graph.nodes[wanted.start : wanted.end], graph.nodes[wanted.end :]
        made = {name for node in inside for name in node.outputs}
        needed = {*graph.outputs, *(name for node in later for name in node.inputs)}
        assert (found.processor, found.start, found.end) == (wanted.processor, wanted.start, wanted.end)
        assert sorted(found.inputs) == sorted({x for node in inside for x in node.inputs} - made - {"weight"})
        assert sorted(found.outputs) == sorted(made & needed)


def test_a_plan_that_skips_a_unit_is_refused():
    nodes = [Node("a", "Op", ("x",), ("t",), {}, None, "a"), Node("b", "Op", ("t",), ("y",), {}, None, "b")]
    module = module_of(Graph("g", nodes, ("x",), ("y",), {}, {}, {}))
    with pytest.raises(ValueError, match="do not cover"):
        outline_slices(module, [Slice(processor="p", start=0, end=1)])
