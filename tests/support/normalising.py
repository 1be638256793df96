"""The frontend's contract: its graph computes what the model does, with the shapes that it states."""

import math

import numpy as np
from support.models import assert_matches, floats, make_model, node, normal, reference

from slicewright.pipeline.frontend.extract import extract_model
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.verification.reference import fixed_for

IMAGE = {"x": normal(2, 4, 4, 4)}
NORM = {name: normal(4, seed=seed) for seed, name in enumerate(["gain", "bias", "mean"])}
NORM["variance"] = floats(1, 2, 3, 4)
NUMBERS = {"one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "half": 0.5, "root2": math.sqrt(2)}
NUMBERS |= {"epsilon": 1e-5, "cubic": 0.044715, "slope": math.sqrt(2 / math.pi), "other": 1.3}


def program(text, inputs=IMAGE, weights=None, outputs="y", opset=17, **attributes):
    """Steps such as `a = Mul x two`, parted by semicolons. `attributes` are by operator."""
    steps = [step.split() for step in text.split(";")]
    nodes = [node(op, operands, name, **attributes.get(op, {})) for name, _, op, *operands in steps]
    numbers = {name: np.float32(value) for name, value in NUMBERS.items()}
    return make_model(nodes, inputs, numbers | NORM | (weights or {}), outputs, opset=opset), inputs


def normalised(model, inputs):
    """The model's graph, once ONNX Runtime has shown that it keeps the contract."""
    graph = fixed_for(load_graph(model, {name: array.shape for name, array in inputs.items()}), inputs)
    made = [name for node in graph.nodes for name in node.outputs if name in graph.types]
    values = reference(extract_model(graph, graph.nodes, graph.inputs, [*graph.outputs, *made]), inputs)
    for name in made:
        assert (values[name].shape, values[name].dtype) == (graph.types[name].shape, graph.types[name].dtype)
    assert_matches({name: values[name] for name in graph.outputs}, model, inputs)
    return graph


def ops(model, inputs):
    return [node.op for node in normalised(model, inputs).nodes]
