"""Chooses kernels by ordered rules: the first rule that takes a layer wins."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic

from slicewright.pipeline.backends.protocol import Kernel, KernelOptions
from slicewright.pipeline.ir.layers import Layer, Unit, without_composites
from slicewright.pipeline.ir.program import BufferView, KernelChoice, LoweredUnit, Step
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.sizes import Undecided

# A type of workload, and a function of the lowering, the layer and its workload. That adds the layer's steps
# and says what it chose, or else returns None, and whatever steps it had added are dropped.
Rule = tuple[Any, Callable[[Any, Layer, Any], KernelChoice | None]]


class NoRuleError(Exception):
    """A back end has no kernel for a layer, which then stays on the other processors."""


@dataclass(kw_only=True)
class Lowering(Generic[Kernel]):
    """A program while it is being written. Each back end adds what its rules share."""

    rules: Sequence[Rule]
    model: ModelView
    tensors: dict[str, BufferView]
    options: KernelOptions
    steps: list[Step[Kernel]] = field(default_factory=list)  # of the unit at hand
    choices: dict[str, KernelChoice] = field(default_factory=dict)

    def lower_layer(self, layer: Layer) -> None:
        """A composite that no rule takes is lowered part by part."""
        first = len(self.steps)
        for workload_type, rule in self.rules:
            choice = None
            with suppress(Undecided):  # the rule needs to know a size that is open
                choice = (
                    rule(self, layer, layer.workload) if isinstance(layer.workload, workload_type) else None
                )
            if choice:
                self.choices[layer.name] = choice
                for part in without_composites(layer.parts):
                    self.choices.setdefault(part.name, KernelChoice("fused"))
                return
            del self.steps[first:]
        if not layer.parts:
            raise NoRuleError(f"it has no kernel for {layer.nodes[0].op}")
        for part in layer.parts:
            self.lower_layer(part)

    def finish_unit(self, unit: Unit) -> LoweredUnit[Kernel]:
        """With the steps since the last unit."""
        lowered = LoweredUnit(unit.inputs, unit.outputs, tuple(self.steps))
        self.steps.clear()
        return lowered

    def abandon_unit(self, unit: Unit) -> LoweredUnit[Kernel]:
        """For a unit that this back end does not run."""
        self.steps.clear()
        for layer in unit.layers:
            self.choices.pop(layer.name, None)
        return LoweredUnit(unit.inputs, unit.outputs, supported=False)
