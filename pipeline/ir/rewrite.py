"""The two ways in which passes change `main`: calls merge into one, or move into a function of their own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm
from tvm import relax

from slicewright.pipeline.ir.functions import WORKLOAD, Call, layer_call, read_calls, returned, write_function
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import DECLARATIONS
from slicewright.schedules.composites import Composite


@dataclass(frozen=True)
class Group:
    """Calls of `main` that become the function `name`, which is called where the last of them was."""

    name: str
    positions: Sequence[int]  # rising
    attributes: Mapping[str, Any]


def merge_layers(module: tvm.IRModule, merged: Mapping[Layer, Sequence[Layer]]) -> tvm.IRModule:
    """Each new layer replaces its old ones, of which only the last may be read by other layers."""
    main = module["main"]
    calls = read_calls(main)
    variables = {str(x.name): x for x in (*main.params, *(x for call in calls for x in call.results))}
    position = _positions(calls)
    replacements = [
        ([position[layer.outputs[0]] for layer in old], layer_call(new, variables))
        for new, old in merged.items()
    ]
    return _replace_calls(module.clone(), calls, replacements)


def make_composites(
    module: tvm.IRModule, composites: Sequence[tuple[Composite, Sequence[Layer]]]
) -> tvm.IRModule:
    """Each workload's parts move into a function, so that a back end can still run them one by one."""
    position = _positions(read_calls(module["main"]))
    groups = [
        Group(
            f"{type(workload).__name__}_{number}",
            sorted(position[layer.outputs[0]] for layer in parts),
            {"Composite": type(workload).__name__, **WORKLOAD.entry(workload)},
        )
        for number, (workload, parts) in enumerate(composites)
    ]
    return outline(module, groups)


def outline(module: tvm.IRModule, groups: Sequence[Group]) -> tvm.IRModule:
    """A function's parameters and results follow from the data flow, skip connections included."""
    module = module.clone()
    calls = read_calls(module["main"])
    last_reader = {variable: i for i, call in enumerate(calls) for variable in call.arguments}
    last_reader.update(dict.fromkeys(returned(module["main"]), len(calls)))
    late = DECLARATIONS.of(module).sizes.late_tensors  # the runtime reads their shapes
    last_reader.update(
        {
            x: len(calls)
            for call in calls
            for x in call.results
            if late and x.name in late and x not in last_reader
        }
    )
    replacements = []
    for group in groups:
        inside = [calls[position] for position in group.positions]
        made = dict.fromkeys(variable for call in inside for variable in call.results)
        inputs = list(dict.fromkeys(x for call in inside for x in call.arguments if x not in made))
        outputs = [variable for variable in made if last_reader.get(variable, 0) > group.positions[-1]]
        own = {x: relax.Var(x.name, x.ty) for x in (*inputs, *made)}  # Relax binds no variable twice
        body = [
            replace(call, arguments=[own[x] for x in call.arguments], results=[own[x] for x in call.results])
            for call in inside
        ]
        function = write_function([own[x] for x in inputs], body, [own[x] for x in outputs], group.attributes)
        callee = relax.GlobalVar(group.name)
        relax.expr._update_type(callee, function.ty)  # `BlockBuilder.add_func` cannot hash a Python value
        module[callee] = function
        replacements.append((group.positions, Call(callee, inputs, outputs)))
    return _replace_calls(module, calls, replacements)


def _positions(calls: Sequence[Call]) -> dict[str, int]:
    """Of the call that makes each tensor."""
    return {str(variable.name): i for i, call in enumerate(calls) for variable in call.results}


def _replace_calls(
    module: tvm.IRModule, calls: Sequence[Call], replacements: Iterable[tuple[Sequence[int], Call]]
) -> tvm.IRModule:
    slots: list[Call | None] = list(calls)
    for positions, call in replacements:
        for position in positions:
            slots[position] = None
        slots[max(positions)] = call
    main = module["main"]
    function = write_function(main.params, list(filter(None, slots)), returned(main), dict(main.attrs))
    module[module.get_global_var("main")] = function
    return module
