"""An opened bundle: what `load`, profiling and the engine all build on."""

import os
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from slicewright.pipeline.bundle.manifest import (
    MANIFEST,
    PLAN,
    PROFILE,
    BundleError,
    Variant,
    damaged,
    read_manifest,
    variant_file,
)
from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.runtime.backend import Executor, Program, open_draft
from slicewright.pipeline.runtime.binding import Handle, failure, runtime
from slicewright.pipeline.runtime.inputs import MOST_REMEMBERED, Signature, Tensors
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.tensors import CTensors
from slicewright.pipeline.runtime.workspace import Workspace
from slicewright.targets.processor import Kind, Processor

FROM_CALLER = -1  # in place of the number of the unit that makes a tensor


class LoadedVariant:
    """The model for one set of input shapes. Safe to share between threads.

    With no `bundle`, it is a draft of the compiler's, which has no manifest yet.
    """

    def __init__(
        self,
        folder: Path,
        variant: Variant,
        processors: Sequence[Processor],
        index: int = 0,
        bundle: Handle | None = None,
    ) -> None:
        self.folder = folder
        self.variant = variant
        self.index = index
        self.processors = processors  # as compiled for; see `runtime.local` for this machine's
        self.inputs = variant.inputs
        self.outputs = variant.outputs
        self.types = variant.types
        self.units = variant.units
        self.makers = {name: number for number, unit in enumerate(self.units) for name in unit.outputs}
        self._reads: dict[tuple[int, int], tuple[tuple[str, int], ...]] = {}
        self._records: dict[Kind, Any] = {}
        self._programs: dict[Kind, Program] = {}
        self._accepted: dict[tuple[str | None, int], bool] = {}
        if bundle:
            self.handle = Handle(runtime().sw_bundle_variant(bundle.address, index), None, bundle)
        else:
            draft = open_draft(folder, variant)
            self.handle = Handle(runtime().sw_draft_variant(draft.address), runtime().sw_close_variant, draft)

    def path(self, name: str) -> Path:
        """Where this variant keeps its `plan.json`, `profile.json` or `report.html`."""
        return self.folder / variant_file(name, self.index)

    @cached_property
    def plan(self) -> Plan:
        plan = Plan.read(self.path(PLAN))
        names = {processor.name for processor in self.processors}
        end = plan.slices[-1].end if plan.slices else 0
        if end != len(self.units) or any(part.processor not in names for part in plan.slices):
            raise damaged(self.path(PLAN), "it is the plan of another model")
        return plan

    @cached_property
    def profile(self) -> Profile:
        return Profile.read(self.path(PROFILE))

    def record(self, kind: Kind) -> Any:
        """That kind's record, with `.supported`, `.weight_bytes` and `.memory_bytes`. Loads no code."""
        if kind not in self.variant.programs:
            raise BundleError(
                f"{self.folder} has no code for {kind}: it was compiled for "
                f"{', '.join(processor.name for processor in self.processors)}. "
                f"Compile it again with {kind} among the --targets."
            )
        if kind not in self._records:
            try:
                self._records[kind] = KINDS[kind].record.model_validate(self.variant.programs[kind].record)
            except ValidationError as error:
                raise damaged(
                    self.folder / MANIFEST, f"its record of the {kind} code is not valid"
                ) from error
        return self._records[kind]

    def program(self, kind: Kind) -> Program:
        """That kind's code and weights, checked and loaded on first use."""
        if kind not in self._programs:
            self.record(kind)
            address = runtime().sw_variant_program(self.handle.address, kind.encode())
            self._programs[kind] = Program(Handle(address, None, self.handle))
        return self._programs[kind]

    def take_over(self, draft: "LoadedVariant") -> None:
        """Keep what an earlier export of the same model has loaded and is still the same."""
        for kind, program in draft._programs.items():
            if draft.variant.programs[kind] == self.variant.programs[kind]:
                runtime().sw_borrow_program(self.handle.address, program.handle.address)
                self.handle.needs.append(program.handle)

    def supports(self, processor: Processor, unit: int) -> bool:
        """A provider of ONNX Runtime that is present is asked; for the rest, the manifest says."""
        if processor.kind not in self.variant.programs or not self.record(processor.kind).supported[unit]:
            return False
        if not (KINDS[processor.kind].may_refuse and processor.present):
            return True
        key = processor.provider, unit
        if key not in self._accepted:
            self._accepted[key] = self.program(processor.kind).refusal(processor, unit) is None
        return self._accepted[key]

    def new_executor(self, processor: Processor, threads: int | None = None) -> Executor:
        return self.program(processor.kind).new_executor(processor, threads)

    def new_workspace(self) -> Workspace:
        return Workspace(self)

    def reads(self, start: int, end: int) -> tuple[tuple[str, int], ...]:
        """What units `start` to `end - 1` read from outside, each with the unit that makes it."""
        if (start, end) not in self._reads:
            names = dict.fromkeys(name for unit in self.units[start:end] for name in unit.inputs)
            made = ((name, self.makers.get(name, FROM_CALLER)) for name in names)
            self._reads[start, end] = tuple((name, maker) for name, maker in made if maker < start)
        return self._reads[start, end]


class LoadedBundle:
    """Opening reads the manifest and checks that every file is there in full. No code is loaded yet."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self.manifest = read_manifest(self.folder)
        self.processors = self.manifest.processors
        self.handle = Handle(
            runtime().sw_open_bundle(os.fsencode(self.folder), None), runtime().sw_close_bundle
        )
        self.variants = [
            LoadedVariant(self.folder, variant, self.processors, index, self.handle)
            for index, variant in enumerate(self.manifest.variants)
        ]
        self.signature = Signature.of_variants(self.manifest.variants)
        self._chosen: dict[Hashable, LoadedVariant] = {}  # by the inputs' shapes

    def check_inputs(self, inputs: Mapping[str, Any]) -> tuple[LoadedVariant, Tensors]:
        """The variant that takes `inputs`, and those as arrays, not copied. Raises `InputError`."""
        arrays, shapes = self.signature.convert(inputs)
        if (variant := self._chosen.get(shapes)) is None:
            tensors = CTensors(arrays)
            if (index := runtime().sw_choose_variant(self.handle.address, tensors.array, len(arrays))) < 0:
                raise failure()
            if len(self._chosen) >= MOST_REMEMBERED:
                self._chosen.clear()
            variant = self._chosen[shapes] = self.variants[index]
        return variant, arrays
