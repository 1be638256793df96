"""ONNX Runtime's own operators, spelled out in standard ones, give what its kernels give."""

import numpy as np
import pytest
from support.models import assert_matches, make_model, node, normal

from slicewright.pipeline.frontend.describe_nodes import describe_node
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.verification.reference import run_nodes

X, KEYS, PAST = normal(2, 5, 8), normal(2, 7, 8), normal(2, 2, 3, 4)
CONV = [normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4)]
PROJECTION = [X, normal(8, 24), normal(24)]
IDS = np.int32([[3, 1, 4, 1, 5], [0, 2, 6, 5, 3]])
TABLES = [normal(9, 8), normal(7, 8), normal(2, 8), normal(8), normal(8, seed=1)]
HEADS, CAUSAL = {"num_heads": 2}, {"num_heads": 2, "unidirectional": 1}


def flags(*shape):
    """The first sample is masked altogether."""
    mask = (normal(*shape) > 0).astype(np.int32)
    mask[0] = 0
    return mask


@pytest.mark.parametrize(
    ("op", "operands", "outputs", "attributes"),
    [
        ("FusedConv", CONV, "y", {"activation": "Clip", "activation_params": [0.0, 2.0], "pads": [1] * 4}),
        ("FusedConv", [*CONV, normal(1, 4, 4, 4)], "y", {"activation": "Relu"}),
        ("FusedConv", CONV[:2], "y", {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}),
        (
            "FusedGemm",
            [X[0], KEYS[0]],
            "y",
            {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3},
        ),
        ("FusedMatMul", [X, KEYS], "y", {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(5, 2, 3), X], "y", {"transA": 1, "transBatchA": 1}),
        ("Gelu", [X], "y", {}),
        ("BiasGelu", [X, normal(8)], "y", {}),
        ("FastGelu", [X, normal(8)], "y", {}),
        ("QuickGelu", [X], "y", {}),
        ("SkipLayerNormalization", [X, X[0], *TABLES[3:], normal(8, seed=2)], "y _ _ sum", {}),
        ("SkipLayerNormalization", [X, X, normal(8)], "y", {"epsilon": 0.1}),
        ("SimplifiedLayerNormalization", [X / 300, normal(8)], "y", {}),
        ("SimplifiedLayerNormalization", [X, X[0]], "y", {"axis": 1, "epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, X[0], *TABLES[3:]], "y _ _ sum", {}),
        ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, flags(2, 5)], "y lengths sum", {}),
        ("EmbedLayerNormalization", [IDS, None, *TABLES[:2], None, *TABLES[3:], None, IDS], "y lengths", {}),
        ("Attention", [*PROJECTION, np.int32([3, 5])], "y", HEADS | {"qkv_hidden_sizes": [6, 6, 12]}),
        ("Attention", [*PROJECTION, np.int32([4, 5, 1, 0]), None, normal(1, 2, 5, 5)], "y", HEADS),
        ("Attention", [*PROJECTION, flags(2, 5, 5)], "y", CAUSAL | {"mask_filter_value": -3.0}),
        ("Attention", [*PROJECTION, flags(2, 8), np.stack([PAST, -PAST])], "y present", CAUSAL),
        ("MultiHeadAttention", [X, KEYS, -KEYS, normal(24), flags(2, 7)], "y", HEADS | {"scale": 0.3}),
        ("MultiHeadAttention", [X, PAST, -PAST, normal(24), np.int32([2, 3])], "y", HEADS),
        ("MultiHeadAttention", [X, X, -X, None, None, normal(2, 1, 5, 8), PAST, -PAST], "y k v", CAUSAL),
    ],
)
def test_it_becomes_native_operators(op, operands, outputs, attributes):
    given = {f"x{i}": array for i, array in enumerate(operands) if array is not None}
    names = [f"x{i}" if f"x{i}" in given else "" for i in range(len(operands))]
    inputs = {name: array for name, array in given.items() if name == "x0" or array.dtype == np.int32}
    weights = {name: array for name, array in given.items() if name not in inputs}
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    call = node(op, names, outputs, domain=domain, **attributes)
    model = make_model([call], inputs, weights, list(filter(None, call.output)))
    graph = load_graph(model, {})
    assert all(describe_node(graph, each) for each in graph.nodes)
    computed = [name for name in graph.outputs if name not in graph.constants]
    results = graph.constants | run_nodes(graph, graph.nodes, inputs, computed)
    assert_matches({name: results[name] for name in graph.outputs}, model, inputs)
