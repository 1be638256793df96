"""Imports a normalised graph into the Relax module: `main`, with one call for each node."""

from collections.abc import Collection
from dataclasses import replace

import tvm

from slicewright.pipeline.frontend.describe_nodes import describe_node
from slicewright.pipeline.ir.functions import layer_call, new_variable, variable_type, write_function
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import DECLARATIONS
from slicewright.schedules.cpu_only import VolumeConv
from slicewright.schedules.workloads import Conv, ConvTranspose, Epilogue, Generic, Operation


def import_graph(graph: Graph, on_ort: Collection[str] = ()) -> tvm.IRModule:
    """Open constants, then constants, are `main`'s last parameters. Nodes in `on_ort` go to ONNX Runtime."""
    layers = [_foreign(node) if node.name in on_ort else _layer(graph, node) for node in graph.nodes]
    used = [*(name for layer in layers for name in (*layer.inputs, *layer.outputs)), *graph.outputs]
    variables = {name: new_variable(name, graph.types.get(name)) for name in {*graph.inputs, *used}}
    computed = dict.fromkeys(name for name in used if name in graph.open_constants)
    constants = dict.fromkeys(name for name in used if name in graph.constants)
    main = write_function(
        [variables[name] for name in (*graph.inputs, *computed, *constants)],
        [layer_call(layer, variables) for layer in layers],
        [variables[name] for name in graph.outputs],
        {"global_symbol": "main", "num_input": len(graph.inputs)},
    )
    typed = {name for name, variable in variables.items() if variable_type(variable)}
    others = {name: tensor for name, tensor in graph.types.items() if name not in typed}
    return DECLARATIONS.attach(tvm.IRModule({"main": main}), replace(graph, nodes=[], types=others))


def _foreign(node: Node) -> Layer:
    inputs, outputs = (tuple(filter(None, names)) for names in (node.inputs, node.outputs))
    return Layer(node.name, (node,), inputs, outputs, None)


def _layer(graph: Graph, node: Node) -> Layer:
    layer, workload = _foreign(node), describe_node(graph, node)
    if isinstance(workload, Operation):
        operands = [node.inputs[position] for position in workload.inputs]
        inputs = tuple(dict.fromkeys(operands))
        generic = Generic(
            tuple(graph.types[name] for name in inputs),
            (replace(workload, inputs=tuple(map(inputs.index, operands))),),
            tuple(range(len(inputs), len(inputs) + len(layer.outputs))),
        )
        return replace(layer, inputs=inputs, workload=generic)
    if (
        isinstance(workload, Conv | ConvTranspose | VolumeConv)
        and node.op != "ConvInteger"
        and len(layer.inputs) > 2
    ):
        add_bias = Operation("Add", (0, 1), (graph.types[layer.outputs[0]],))
        workload = replace(workload, epilogue=Epilogue(("channel",), (add_bias,)))
    return replace(layer, workload=workload)
