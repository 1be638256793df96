"""One variant of a registered model: its executors, its pool of workspaces and its estimates."""

import hashlib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from slicewright.pipeline.runtime.backend import Executor
from slicewright.pipeline.runtime.engine.analyser import Analysis
from slicewright.pipeline.runtime.engine.errors import SettingError
from slicewright.pipeline.runtime.engine.seeds import FALLBACK_SUFFIX
from slicewright.pipeline.runtime.engine.size_classes import SizeClasses, plan_cuts
from slicewright.pipeline.runtime.engine.work import ProcessorState
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.workspace import Workspace
from slicewright.targets.processor import Processor
from slicewright.targets.resolve import fallback_processor


def able_processors(variant: LoadedVariant, targets: Sequence[Processor]) -> dict[Processor, list[bool]]:
    """By unit. What no target can run goes to ONNX Runtime, on the cores of one CPU target at a time."""
    units = range(len(variant.units))
    able = {target: [variant.supports(target, unit) for unit in units] for target in targets}
    left = {unit for unit in units if not any(flags[unit] for flags in able.values())}
    if left:
        ort = fallback_processor(targets)
        if not ort.present and "ort" in variant.variant.programs:
            raise SettingError(f"{variant.folder} has layers that need `ort`, but {ort.description}.")
        beside = [
            replace(ort, name=target.name + FALLBACK_SUFFIX, cores=target.cores)
            for target in targets
            if KINDS[target.kind].runs_on_driver
        ]
        for fallback in beside or [replace(ort, name="cpu" + FALLBACK_SUFFIX)]:
            able[fallback] = [unit in left and variant.supports(fallback, unit) for unit in units]
    for unit in sorted(left):
        if not any(flags[unit] for flags in able.values()):
            raise SettingError(
                f"None of the engine's processors ({', '.join(target.name for target in targets)}) can run "
                f"{variant.units[unit].name!r} of {variant.folder}, which was compiled for "
                f"{', '.join(processor.name for processor in variant.processors)}. "
                "Add one of those to the engine's targets, or compile the model for the engine's."
            )
    return {processor: flags for processor, flags in able.items() if any(flags)}


class RegisteredVariant:
    """All executors share the variant's weights. A request takes a workspace only once it starts."""

    def __init__(
        self,
        name: str,
        loaded: LoadedVariant,
        able: Mapping[Processor, Sequence[bool]],
        states: Sequence[ProcessorState],
    ) -> None:
        self.name = name
        self.loaded = loaded
        by_name = {processor.name: flags for processor, flags in able.items()}
        self.sizes = SizeClasses(loaded, Analysis(len(loaded.units), by_name, plan_cuts(loaded)), states)
        self.start = self.sizes.typical
        self.costs = self.start.model
        self.removed = False
        self.probing = False
        self._idle: list[Workspace] = []
        self._most_idle = len(able) + 2
        self._only_cpu: tuple[Processor, ProcessorState] | None = None
        # With open sizes the inputs are kept, since zeros of the typical size cannot stand in for them.
        plain = loaded.variant.sizes is None and set(loaded.inputs).isdisjoint(loaded.outputs)
        if plain and [KINDS[each.kind].runs_on_driver for each in able] == [True]:
            self._only_cpu = next(iter(able)), states[0]
        self.executors: dict[str, Executor] = {}
        try:
            for processor in able:
                self.executors[processor.name] = loaded.new_executor(processor)
        except BaseException:
            self.close()
            raise

    @property
    def fingerprint(self) -> str:
        """The files' names hold hashes of their content, so a recompiled model gets no stale estimates."""
        files = sorted(file for program in self.loaded.variant.programs.values() for file in program.files)
        shapes = [self.loaded.types[name].shape for name in self.loaded.inputs if name in self.loaded.types]
        return hashlib.sha256(repr((files, shapes)).encode()).hexdigest()[:32]

    def blank_inputs(self) -> Tensors | None:
        """Zeros, which are valid indices too. None if an input is not a tensor of numbers."""
        types = [self.loaded.types.get(name) for name in self.loaded.inputs]
        known = [tensor for tensor in types if tensor is not None and tensor.dtype != "object"]
        if len(known) < len(types):
            return None
        arrays = (np.zeros(tensor.shape, tensor.dtype) for tensor in known)
        return dict(zip(self.loaded.inputs, arrays, strict=True))

    def copy_inputs(self, inputs: Tensors) -> Tensors | Workspace:
        """A copy of a caller's inputs, to start from, and to start again from if a processor fails.

        With one processor there is no second start. If that is idle, they go straight into a workspace.
        """
        if self._only_cpu and self._only_cpu[1].job is None and self._idle:
            workspace = self.take_workspace()
            workspace.begin(inputs)
            workspace.hand_over(self._only_cpu[0], 0, self.costs.units)
            return workspace
        return {
            name: value.copy(order="K") if isinstance(value, np.ndarray) else deepcopy(value)
            for name, value in inputs.items()
        }

    def take_workspace(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return self.loaded.new_workspace()

    def give_back(self, workspace: Workspace) -> None:
        workspace.end()
        if len(self._idle) < self._most_idle:
            self._idle.append(workspace)

    def close(self) -> None:
        self._idle.clear()
        while self.executors:
            self.executors.popitem()[1].close()
