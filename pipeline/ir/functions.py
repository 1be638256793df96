"""The one form of Relax function in the module: a list of calls, whose variables have their tensors' names.

A call runs a layer, and then carries its workload, or else another function of the module.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from slicewright.pipeline.ir.attributes import Attribute
from slicewright.pipeline.ir.graph import Node
from slicewright.pipeline.ir.layers import Layer
from slicewright.schedules.sizes import Size, spell
from slicewright.schedules.workloads import TensorType

WORKLOAD = Attribute[Any]("workload")  # of a layer's call, and of a composite's function
NODES = Attribute[tuple[Node, ...]]("nodes")

_EXTERNAL = tvm.ir.Op.get("relax.call_pure_packed")


@dataclass(frozen=True)
class Call:
    callee: relax.GlobalVar | relax.ExternFunc
    arguments: list[relax.Var]
    results: list[relax.Var]
    attrs: Any = None

    @property
    def runs_layer(self) -> bool:
        return isinstance(self.callee, relax.ExternFunc)


def layer_call(layer: Layer, variables: Mapping[str, relax.Var]) -> Call:
    """The call is external, since the layer's kernel and packed weights differ between processors."""
    return Call(
        relax.ExternFunc("+".join(node.op for node in layer.nodes)),
        [variables[name] for name in layer.inputs],
        [variables[name] for name in layer.outputs],
        {"layer": layer.name, **WORKLOAD.entry(layer.workload), **NODES.entry(layer.nodes)},
    )


def new_variable(name: str, tensor: TensorType | None) -> relax.Var:
    """Its type is left open if Relax has no such element type, or if the tensor's shape depends on data."""
    plain = tensor and np.dtype(tensor.dtype).isbuiltin == 1 and np.dtype(tensor.dtype).kind in "biuf"
    if not tensor or not plain:
        return relax.Var(name, relax.AnyType())
    shape = [_open_extent(extent) if isinstance(extent, Size) else extent for extent in tensor.shape]
    return relax.Var(name, relax.TensorType(shape, tensor.dtype))


@lru_cache(maxsize=1024)
def _open_extent(size: Size) -> tirx.Var:
    """Relax sees a variable, named by its formula. The formula itself stays in the declarations."""
    return tirx.Var(spell(size, {symbol.number: f"s{symbol.number}" for symbol in size.symbols}), "int64")


def variable_type(variable: relax.Var) -> TensorType | None:
    tensor = variable.ty
    if not isinstance(tensor, relax.TensorType) or tensor.shape is None:
        return None
    if any(isinstance(extent, tirx.Var) for extent in tensor.shape.values):
        return None
    return TensorType(tuple(map(int, tensor.shape.values)), str(tensor.dtype))


def write_function(
    parameters: Sequence[relax.Var],
    calls: Sequence[Call],
    results: Sequence[relax.Var],
    attributes: Mapping[str, Any],
) -> relax.Function:
    """Relax checks each call of a function against that function's parameters."""
    bindings = []
    for call in calls:
        bound = _bound(call.results)
        if call.runs_layer:
            value = relax.Call(_EXTERNAL, [call.callee, *call.arguments], call.attrs, [bound.ty])
        else:
            value = relax.Call(call.callee, call.arguments)
        bindings.append(relax.VarBinding(bound, value))
        if len(call.results) != 1:
            bindings += [
                relax.VarBinding(x, relax.TupleGetItem(bound, i)) for i, x in enumerate(call.results)
            ]
    result = results[0] if len(results) == 1 else relax.Tuple(list(results))
    body = relax.SeqExpr([relax.BindingBlock(bindings)], result)
    function = relax.Function(list(parameters), body, _bound(results).ty)
    return relax.BlockBuilder().normalize(function.with_attr(dict(attributes)))


def _bound(results: Sequence[relax.Var]) -> relax.Var:
    """The variable that takes a call's value: its one result, or a tuple of them."""
    return results[0] if len(results) == 1 else relax.Var("results", relax.TupleType([x.ty for x in results]))


def read_calls(function: relax.Function) -> list[Call]:
    calls: list[Call] = []
    for binding in (binding for block in function.body.blocks for binding in block.bindings):
        value, variable = binding.value, binding.var
        if not isinstance(value, relax.Call):
            calls[-1].results.append(variable)
            continue
        results = [] if isinstance(variable.ty, relax.TupleType) else [variable]
        if isinstance(value.op, relax.GlobalVar):
            calls.append(Call(value.op, list(value.args), results))
        else:
            callee, *arguments = value.args
            calls.append(Call(callee, arguments, results, value.attrs))
    return calls


def returned(function: relax.Function) -> list[relax.Var]:
    result = function.body.body
    return list(result.fields) if isinstance(result, relax.Tuple) else [result]
