"""What the CPU's rules share: they call kernels, and fetch operands in the layouts that those need."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from slicewright.pipeline.backends.cpu.layout import channels_last, is_innermost, new_tensor
from slicewright.pipeline.backends.rules import Lowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, Operand, Step, Weight
from slicewright.schedules.cpu.attention.problem import AttentionProblem
from slicewright.schedules.cpu.generic import generic_kernel
from slicewright.schedules.cpu.kernel import Kernel
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.workloads import Epilogue, Generic, Operation, Shape, TensorType, View
from slicewright.targets.cpu import CpuSpec


@dataclass(kw_only=True)
class CpuLowering(Lowering[Kernel]):
    spec: CpuSpec
    weights_cached: bool  # whether the model's weights stay in the last cache from one run to the next
    problems: dict[str, list[Problem | AttentionProblem]] = field(default_factory=dict)

    def call(self, layer: Layer, kernel: Kernel, *operands: Operand) -> BufferView:
        """Returns the kernel's temporary, which is the step's last operand."""
        temporary = BufferView.temporary(kernel.temporary)
        self.steps.append(Step(layer.name, kernel, (*operands, temporary)))
        return temporary

    def copy(self, layer: Layer, name: str, target: BufferView) -> None:
        self.copy_view(layer, *self.as_it_lies(name), target)

    def copy_view(self, layer: Layer, source: Operand, view: View, target: BufferView) -> None:
        tensor = TensorType(view.shape, view.dtype)
        generic = Generic((tensor,), (Operation("Reshape", (0,), (tensor,)),), (1,))
        self.call(layer, generic_kernel(generic, (view,), (target.view,), self.spec), source, target)

    def constant(self, name: str, order: Shape | None = None) -> Weight:
        """Stored with its axes in `order`."""
        array = self.model.constants[name]
        return Weight((name, order), partial(np.transpose, array, order or range(array.ndim)))

    def as_it_lies(self, name: str, order: Shape | None = None) -> tuple[Operand, View]:
        """A tensor, or else a constant that is stored in `order`."""
        if name in self.tensors:
            return self.tensors[name], self.tensors[name].view
        return self.constant(name, order), View.dense(self.model.types[name], order)

    def fitting(
        self, layer: Layer, name: str, fits: Callable[[View], bool], order: Shape | None = None
    ) -> BufferView:
        """A tensor in the arena, copied into `order` unless it `fits` as it lies."""
        if name in self.tensors and fits(self.tensors[name].view):
            return self.tensors[name]
        copy = new_tensor(self.model.types[name], order)
        self.copy(layer, name, copy)
        return copy

    def image(self, layer: Layer, name: str) -> BufferView:
        """With its channels innermost."""
        order = channels_last(len(self.model.types[name].shape))
        return self.fitting(layer, name, partial(is_innermost, axis=1), order)

    def scalar(self, name: str) -> Operand:
        """A tensor of one value, with no axes."""
        operand, view = self.as_it_lies(name)
        return operand.seen_as(View((), (), view.dtype)) if isinstance(operand, BufferView) else operand

    def epilogue_operands(
        self, layer: Layer, epilogue: Epilogue, full: Callable[[Layer, str], BufferView]
    ) -> tuple[Operand, ...]:
        """They are the layer's last inputs. `full` fetches one that has the output's shape."""
        names = layer.inputs[len(layer.inputs) - len(epilogue.operands) :]
        fetch: dict[str, Callable[[str], Operand]] = {
            "full": partial(full, layer),
            "channel": lambda name: self.as_it_lies(name)[0],
            "scalar": self.scalar,
        }
        return tuple(
            fetch[kind](name)
            for kind, name in zip(epilogue.operands, names, strict=True)
            if isinstance(kind, str)
        )


def packed(kernel: Kernel, filters: Weight) -> Weight:
    """The kernel's second operand as it reads it."""
    return filters.changed(repr(kernel), partial(kernel.pack, 1))
