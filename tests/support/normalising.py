"""The frontend's contract: its graph computes what the model does, with the shapes that it states."""

from support.models import assert_matches, reference

from slicewright.pipeline.frontend.extract import extract_model
from slicewright.pipeline.frontend.load import load_graph


def normalised(model, inputs):
    """The model's graph, once ONNX Runtime has shown that it keeps the contract."""
    graph = load_graph(model, {name: array.shape for name, array in inputs.items()})
    made = [name for node in graph.nodes for name in node.outputs if name in graph.types]
    values = reference(extract_model(graph, graph.nodes, graph.inputs, [*graph.outputs, *made]), inputs)
    for name in made:
        assert (values[name].shape, values[name].dtype) == (graph.types[name].shape, graph.types[name].dtype)
    assert_matches({name: values[name] for name in graph.outputs}, model, inputs)
    return graph


def ops(model, inputs):
    return [node.op for node in normalised(model, inputs).nodes]
