"""An opened bundle: what `load`, profiling and the engine all build on."""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from slicewright.pipeline.bundle import kinds
from slicewright.pipeline.bundle.integrity import check_content, check_size
from slicewright.pipeline.bundle.manifest import (
    MANIFEST,
    PLAN,
    PROFILE,
    BundleError,
    FileRecord,
    Variant,
    damaged,
    read_manifest,
    variant_file,
)
from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.runtime.backend import Executor, Program
from slicewright.pipeline.runtime.inputs import Signature, Tensors
from slicewright.pipeline.runtime.workspace import FROM_CALLER, Workspace
from slicewright.targets.processor import Kind, Processor


class LoadedVariant:
    """The model for one set of input shapes. Safe to share between threads.

    `unchecked` holds the files whose checksums are still to be compared, and is shared between variants.
    """

    def __init__(
        self,
        folder: Path,
        variant: Variant,
        processors: Sequence[Processor],
        index: int = 0,
        unchecked: dict[str, FileRecord] | None = None,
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
        self.reads = lru_cache(maxsize=4096)(self._reads)
        self._unchecked = {} if unchecked is None else unchecked
        self._records: dict[Kind, Any] = {}
        self._programs: dict[Kind, Program] = {}
        self._lock = threading.Lock()
        self.constants = {name: self._constant(file) for name, file in variant.constants.items()}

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
                self._records[kind] = kinds.record_class(kind).model_validate(
                    self.variant.programs[kind].record
                )
            except ValidationError as error:
                raise damaged(
                    self.folder / MANIFEST, f"its record of the {kind} code is not valid"
                ) from error
        return self._records[kind]

    def program(self, kind: Kind) -> Program:
        """That kind's code and weights, checked and loaded on first use."""
        with self._lock:
            if kind not in self._programs:
                record = self.record(kind)
                for file in self.variant.programs[kind].files:
                    self._check(file)
                self._programs[kind] = kinds.load_program(kind, self.folder, record)
            return self._programs[kind]

    def take_over(self, draft: "LoadedVariant") -> None:
        """Keep what an earlier export of the same model has loaded and is still the same."""
        for kind, program in draft._programs.items():
            if draft.variant.programs[kind] == self.variant.programs[kind]:
                self._programs[kind] = program
            elif kind == "cpu":
                self.program(kind)  # shares the draft's weights, as long as those are held

    def supports(self, processor: Processor, unit: int) -> bool:
        """A provider of ONNX Runtime that is present is asked; for the rest, the manifest says."""
        if processor.kind not in self.variant.programs or not self.record(processor.kind).supported[unit]:
            return False
        if processor.kind != "ort" or not processor.present:
            return True
        program: Any = self.program("ort")
        return program.supports_on(processor, unit)

    def new_executor(self, processor: Processor) -> Executor:
        return self.program(processor.kind).new_executor(processor)

    def new_workspace(self) -> Workspace:
        return Workspace(self)

    def _reads(self, start: int, end: int) -> tuple[tuple[str, int], ...]:
        """What units `start` to `end - 1` read from outside, each with the unit that makes it."""
        names = dict.fromkeys(name for unit in self.units[start:end] for name in unit.inputs)
        made = ((name, self.makers.get(name, FROM_CALLER)) for name in names)
        return tuple((name, maker) for name, maker in made if maker < start)

    def _constant(self, file: str) -> np.ndarray:
        self._check(file)
        array = np.load(self.folder / file, allow_pickle=False)
        return array.astype(object) if array.dtype.kind == "U" else array

    def _check(self, file: str) -> None:
        if record := self._unchecked.get(file):
            check_content(self.folder / file, record)
            self._unchecked.pop(file, None)


class LoadedBundle:
    """Opening reads the manifest and checks that every file is there in full. No code is loaded yet."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self.manifest = read_manifest(self.folder)
        self.processors = self.manifest.processors
        for name, record in self.manifest.files.items():
            check_size(self.folder / name, record)
        unchecked = dict(self.manifest.files)
        self.variants = [
            LoadedVariant(self.folder, variant, self.processors, index, unchecked)
            for index, variant in enumerate(self.manifest.variants)
        ]
        self._signature = Signature(self.manifest.variants)

    def check_inputs(self, inputs: Mapping[str, Any]) -> tuple[LoadedVariant, Tensors]:
        """The variant that takes `inputs`, and those as arrays, not copied. Raises `InputError`."""
        index, arrays = self._signature.match(inputs)
        return self.variants[index], arrays
