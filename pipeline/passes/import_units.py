"""Imports the units into Relax: a function for each, and a `main` that calls them in order.

Variables have their ONNX tensors' names. A layer is an external call, since its kernel and weights differ
from one processor to the next.
"""

from collections.abc import Sequence

import tvm
from tvm import relax

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Unit
from slicewright.pipeline.passes.relax_functions import Body, add_function

_DTYPES = {"bool", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


def import_units(graph: Graph, units: Sequence[Unit]) -> tvm.IRModule:
    builder = relax.BlockBuilder()
    main = Body(_variables(graph, graph.inputs))
    values = dict(zip(graph.inputs, main.parameters, strict=True))
    for number, unit in enumerate(units):
        function = add_function(builder, f"unit_{number}", _unit_function(graph, unit), {"unit": number})
        results = _variables(graph, unit.outputs)
        main.call(function, [values[name] for name in unit.inputs], results)
        values.update(zip(unit.outputs, results, strict=True))
    for name in graph.outputs:
        if name not in values:
            (values[name],) = _variables(graph, [name])
            main.call_external("constant", [], [values[name]])
    add_function(builder, "main", main.returning([values[name] for name in graph.outputs]))
    return builder.get()


def _unit_function(graph: Graph, unit: Unit) -> relax.Function:
    body = Body(_variables(graph, unit.inputs))
    values = dict(zip(unit.inputs, body.parameters, strict=True))
    for layer in unit.layers:
        arguments = [values[name] for name in layer.inputs if name not in graph.constants]
        results = _variables(graph, layer.outputs)
        body.call_external(f"{layer.name}: {'+'.join(node.op for node in layer.nodes)}", arguments, results)
        values.update(zip(layer.outputs, results, strict=True))
    return body.returning([values[name] for name in unit.outputs])


def _variables(graph: Graph, names: Sequence[str]) -> list[relax.Var]:
    return [relax.Var(name, _relax_type(graph, name)) for name in names]


def _relax_type(graph: Graph, name: str) -> relax.Type:
    tensor = graph.types.get(name)
    if tensor is None or tensor.dtype not in _DTYPES:
        return relax.AnyType()
    return relax.TensorType(tensor.shape, tensor.dtype)
