"""Each quantised operator becomes native nodes that compute the same."""

import numpy as np
import pytest
from support.models import make_model, node, normal
from support.quantised import steps

from slicewright.pipeline.frontend.describe_nodes import describe_node
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.verification.reference import open_original, run_nodes, run_session

OWN = {"domain": "com.microsoft"}
FORMS = {
    "QLinearConv": [node("QLinearConv", "q s z f scales zeros wide z bias", pads=[1] * 4)],
    "signed QLinearConv": [node("QLinearConv", "signed s low f scales zeros wide low bias")],
    "QLinearMatMul": [node("QLinearMatMul", "q s z w scales zeros wide z")],
    "QGemm": [
        node("Flatten", "q", "rows", axis=3),
        node("QGemm", "rows s z w scales zeros bias", alpha=0.5, transB=1, **OWN),
    ],
    "QLinearMul": [node("QLinearMul", "q s z q s z wide z", **OWN)],
    "QLinearLeakyRelu": [node("QLinearLeakyRelu", "q s z s z", alpha=0.3, **OWN)],
    "QLinearSoftmax": [node("QLinearSoftmax", "q s z fine z", axis=1, opset=13, **OWN)],
    "QLinearWhere": [node("QLinearWhere", "mask q s z q wide z wide z", **OWN)],
    "DynamicQuantizeMatMul": [node("DynamicQuantizeMatMul", "x w scales _ shift", **OWN)],
    "MatMulIntegerToFloat": [node("MatMulIntegerToFloat", "q w s scales z zeros shift", **OWN)],
    "MaxPool": [node("MaxPool", "signed", kernel_shape=[3, 3], pads=[1] * 4)],
    "Gather": [node("DequantizeLinear", "w s low", "table"), node("Gather", "table ids")],
}
INPUTS = {
    "x": normal(1, 8, 5, 8),
    "q": steps(1, 8, 5, 8, dtype="uint8"),
    "signed": steps(1, 8, 5, 8),
    "mask": normal(1, 8, 5, 8) > 0,
    "ids": np.array([7, 0, 3]),
}
WEIGHTS = {
    "f": steps(8, 8, 3, 3),
    "w": steps(8, 8),
    "scales": np.linspace(0.002, 0.01, 8, dtype=np.float32),
    "zeros": np.zeros(8, np.int8),
    "bias": steps(8).astype(np.int32) * 50,
    "shift": normal(8),
    "z": np.uint8(120),
    "low": np.int8(-20),
    **{name: np.float32(value) for name, value in (("s", 0.031), ("wide", 0.17), ("fine", 1 / 130))},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_normalised_graph_agrees_with_the_exact_reference(form):
    model = make_model(FORMS[form], INPUTS, WEIGHTS)
    graph = load_graph(model)
    assert all(describe_node(graph, one) for one in graph.nodes)
    for product in (one for one in graph.nodes if one.op in ("Conv", "MatMul")):
        assert product.inputs[1] in graph.dequantised
    if form == "Gather":
        assert max(graph.constants.values(), key=np.size).dtype == np.int8
    found = run_nodes(graph, graph.nodes, INPUTS, ["y"])["y"]
    expected = run_session(open_original(model, types={}), INPUTS, ["y"])["y"]
    gaps = np.abs(found.astype(np.float32) - expected)
    assert found.dtype == expected.dtype and len(np.unique(expected)) > 9
    if found.dtype.kind == "f":
        assert gaps.max() < 1e-5 * np.abs(expected).max()
    else:
        assert gaps.max() <= 1 and gaps.mean() < 0.05
