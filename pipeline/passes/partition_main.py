"""Rewrites `main` from one call a unit into one call a slice.

Each slice becomes a function whose parameters and results are found from the data flow, skip connections
included. `read_slices` tells the exporters and the manifest what the module then holds.
"""

from collections.abc import Sequence

import tvm
from tvm import relax

from slicewright.pipeline.bundle.manifest import SliceRecord
from slicewright.pipeline.passes.relax_functions import Body, Step, add_function, read_steps, returned
from slicewright.pipeline.planning.plan import Slice


def partition_main(slices: Sequence[Slice]) -> tvm.transform.ModulePass:
    @tvm.transform.module_pass(opt_level=0, name="PartitionMain")
    def partition(module: tvm.IRModule, context: tvm.transform.PassContext) -> tvm.IRModule:
        return _Partitioner(module).partition(slices)

    return partition


class _Partitioner:
    def __init__(self, module: tvm.IRModule) -> None:
        self._builder = relax.BlockBuilder(module.clone())
        self._name, self._main = module.get_global_var("main"), module["main"]
        steps = read_steps(self._main)
        self._units = [step for step in steps if isinstance(step.callee, relax.GlobalVar)]
        self._constants = steps[len(self._units) :]
        self._last_reader = {value: i for i, step in enumerate(self._units) for value in step.arguments}
        self._last_reader.update(dict.fromkeys(returned(self._main), len(self._units)))

    def partition(self, slices: Sequence[Slice]) -> tvm.IRModule:
        covered = [unit for part in slices for unit in range(part.start, part.end)]
        if covered != list(range(len(self._units))):
            raise ValueError(f"The slices do not cover the {len(self._units)} units in order.")
        main = Body(self._main.params)
        for number, part in enumerate(slices):
            step = self._outline(f"slice_{number}", part)
            main.call(step.callee, step.arguments, step.results)
        for step in self._constants:
            main.call(step.callee, step.arguments, step.results)
        function = main.returning(returned(self._main)).with_attr("global_symbol", "main")
        self._builder.update_func(self._name, self._builder.normalize(function))
        return self._builder.get()

    def _outline(self, name: str, part: Slice) -> Step:
        """Add the slice's function to the module, and return `main`'s call of it."""
        steps = self._units[part.start : part.end]
        made = dict.fromkeys(value for step in steps for value in step.results)
        inputs = list(dict.fromkeys(value for step in steps for value in step.arguments if value not in made))
        outputs = [value for value in made if self._last_reader.get(value, 0) >= part.end]
        own = {
            value: relax.Var(value.name, value.ty) for value in (*inputs, *made)
        }  # no variable is bound twice
        body = Body([own[value] for value in inputs])
        for step in steps:
            body.call(
                step.callee, [own[value] for value in step.arguments], [own[value] for value in step.results]
            )
        function = body.returning([own[value] for value in outputs])
        return Step(
            add_function(self._builder, name, function, {"processor": part.processor}), inputs, outputs
        )


def read_slices(module: tvm.IRModule) -> list[SliceRecord]:
    """The slices that a partitioned `main` calls, in order."""
    slices = []
    for step in read_steps(module["main"]):
        if not isinstance(step.callee, relax.GlobalVar):
            continue
        function = module[step.callee]
        units = [int(module[call.callee].attrs["unit"]) for call in read_steps(function)]
        slices.append(
            SliceRecord(
                processor=str(function.attrs["processor"]),
                start=units[0],
                end=units[-1] + 1,
                inputs=[str(value.name) for value in function.params],
                outputs=[str(value.name) for value in returned(function)],
            )
        )
    return slices
