"""Tries kernels on one unit of the model, with its layouts and weights, against ONNX Runtime's results."""

import io
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.backends.cpu.arena import ALIGNMENT
from slicewright.pipeline.backends.cpu.backend import CpuBackend, CpuCode
from slicewright.pipeline.backends.cpu.library import link_library
from slicewright.pipeline.bundle.cpu_record import CpuRecord
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.ir.layers import Layer, Unit, without_composites
from slicewright.pipeline.ir.memory import assign_in_order, lifetimes
from slicewright.pipeline.ir.program import Program
from slicewright.pipeline.job import log
from slicewright.pipeline.profiling.statistics import typical
from slicewright.pipeline.tuning.tunable import TunableModel
from slicewright.pipeline.tuning.worker import HANG_SIGNALS, made_up
from slicewright.pipeline.verification.reference import run_nodes
from slicewright.pipeline.verification.sensitivity import is_random, jumps
from slicewright.schedules.cpu.objects import compile_kernels
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.tuning.problems import AnyConfig, AnyProblem
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.workers.link import Link, WorkerDied

_TIMED_SECONDS = 0.008  # of each kernel
_LAPS = 5, 15

Result = float | str  # a kernel's time over the default's, or how it failed


class Untunable(Exception):
    """The default itself fails the check, so no candidate could pass it."""


def hang_limit(seconds: float) -> float:
    """For one run of what should take `seconds`."""
    return 1.0 + 30 * seconds


class UnitTrials:
    """`seconds` is about what the unit takes with the default kernel."""

    def __init__(self, tunable: TunableModel, problem: AnyProblem, seconds: float, folder: Path) -> None:
        self.tunable, self.problem, self.seconds, self._folder = tunable, problem, seconds, folder
        self._unit = _checkable(
            tunable, tunable.units[tunable.units_of[problem][0]], tunable.layer_of(problem)
        )
        self.default = self._build(None, folder)
        self.default_checked = False
        random, graph = np.random.default_rng(0), tunable.graph
        arena, placed = np.zeros(self.default.record.memory_bytes, np.uint8), self.default.record.tensors
        views = {name: placed[name].within(arena) for name in self._unit.inputs}
        for name, view in views.items():
            view[...] = made_up(graph.types[name].shape, graph.types[name].dtype, random)
        inputs = {name: view.copy() for name, view in views.items()}  # some may be views of others
        nodes = [node for layer in self._unit.layers for node in layer.nodes]
        try:
            expected = run_nodes(graph, nodes, inputs, self._unit.outputs)
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise Untunable("ONNX Runtime cannot run it on made-up inputs") from error
        self.inputs, self.expected = _save(inputs, folder), _save(expected, folder)

    def prepare(self, configs: Sequence[AnyConfig]) -> "Batch":
        temporary = tempfile.TemporaryDirectory(dir=self._folder)
        folder, built, failed = Path(temporary.name), {}, dict[AnyConfig, Result]()
        with suppress(Exception):  # side by side into the cache; a fault is met again below, and has a name
            steps = [step for config in configs for step in self._lower(config).steps()]
            compile_kernels((step.kernel for step in steps), self.tunable.spec.isa)
        for config in configs:
            try:
                built[config] = self._build(config, folder)
            except (OSError, SlicewrightError):
                raise
            except Exception as error:
                failed[config] = f"did not compile ({type(error).__name__})"
        kernels = [self.default, *built.values()]
        library = link_library([kernel.steps[0] for kernel in kernels], [], self.tunable.spec.isa.machine)
        record = self._record(kernels, write_hashed(folder, "trial", ".so", [library]))
        weights = [kernel.folder / kernel.record.weights for kernel in kernels]
        return Batch(self, record, list(built), weights, temporary, failed)

    def _lower(self, config: AnyConfig | None) -> Program:
        return self.tunable.lower({self.problem: config} if config else {}, self._unit)

    def _build(self, config: AnyConfig | None, folder: Path) -> CpuCode:
        """The unit's inputs and outputs come first in the arena, so they lie alike for every candidate."""
        program = self._lower(config)
        blocks = lifetimes(replace(program, inputs=(*program.inputs, *program.outputs)))
        backend = CpuBackend(self.tunable.processors, log.debug)
        return backend.compile(program, assign_in_order(blocks, ALIGNMENT), folder)

    def _record(self, kernels: Sequence[CpuCode], library: str) -> CpuRecord:
        """A program with a unit for each of `kernels`."""
        return self.default.record.model_copy(
            update={
                "libraries": {"cpu": library},
                "unit_names": [self._unit.layers[0].name] * len(kernels),
                "supported": [True] * len(kernels),
                "scratch_bytes": max(kernel.record.scratch_bytes for kernel in kernels),
                "memory_bytes": max(kernel.record.memory_bytes for kernel in kernels),
            }
        )


@dataclass
class Batch:
    """One library. Unit 0 is the default, and unit `i + 1` is `configs[i]`."""

    trials: UnitTrials
    record: CpuRecord
    configs: list[AnyConfig]
    weights: list[Path]
    folder: tempfile.TemporaryDirectory
    failed: dict[AnyConfig, Result] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        library = Path(self.folder.name, self.record.libraries["cpu"])
        return [library, *self.weights, self.trials.inputs, self.trials.expected]

    @property
    def timeout(self) -> float:
        return 30 + 5 * len(self.weights) * hang_limit(self.trials.seconds)

    def measure(self, link: Link) -> dict[AnyConfig, Result]:
        if not self.trials.default_checked and (fault := self._check(link, 0)):
            raise Untunable(f"on made-up inputs its default kernel {fault}")
        self.trials.default_checked = True
        faults = {unit: self._check(link, unit) for unit in range(1, len(self.weights))}
        results = faults | self._time(link, [unit for unit, fault in faults.items() if not fault])
        return self.failed | {self.configs[unit - 1]: result for unit, result in results.items()}

    def _check(self, link: Link, unit: int) -> str:
        record = self.record.model_copy(update={"weights": self.weights[unit].name})
        expected = {"expected": self.trials.expected.name}
        if isinstance(self.trials.problem, Problem) and self.trials.problem.conv.ranges:
            expected["default_weights"] = self.weights[0].name
        try:
            wrong = link.call("check", record=record, unit=unit, **expected, **self._common)
        except WorkerDied as death:
            return spell_death(death)
        return f"was wrong: {wrong}" if wrong else ""

    def _time(self, link: Link, units: Sequence[int]) -> dict[int, Result]:
        if not units:
            return {}
        problem = self.trials.problem
        try:
            seconds = link.call(
                "time_units",
                record=self.record,
                weights={unit: self.weights[unit].name for unit in (0, *units)},
                laps=int(np.clip(_TIMED_SECONDS / self.trials.seconds, *_LAPS)),
                cache_bytes=problem.spec.l3
                if isinstance(problem, Problem) and not problem.cached
                else problem.spec.l2,
                **self._common,
            )
        except WorkerDied as death:  # of one that passed its check: find which
            if len(units) == 1:
                return {units[0]: spell_death(death)}
            return {unit: self._time(link, [unit])[unit] for unit in units}
        default, *others = np.maximum(typical(seconds), 1e-9).tolist()
        return {unit: other / default for unit, other in zip(units, others, strict=True)}

    @property
    def _common(self) -> dict[str, Any]:
        trials = self.trials
        return {
            "inputs": trials.inputs.name,
            "cores": trials.tunable.cores,
            "limit": hang_limit(trials.seconds),
        }


def spell_death(death: WorkerDied) -> str:
    return "hung" if death.args[0] in HANG_SIGNALS else f"crashed ({death.args[0].name})"


def _checkable(tunable: TunableModel, unit: Unit, layer: Layer) -> Unit:
    """Up to the first layer after `layer` at which two right results may part: a rounding, say."""
    for end in range(unit.layers.index(layer) + 1, len(unit.layers)):
        if any(is_random(node) or jumps(tunable.graph, node) for node in unit.layers[end].nodes):
            kept, cut = unit.layers[:end], unit.layers[end:]
            needed = {*unit.outputs, *(name for later in cut for name in later.inputs)}
            outputs = tuple(name for early in kept for name in early.outputs if name in needed)
            read = {name for early in kept for name in early.inputs}
            inputs = tuple(filter(read.__contains__, unit.inputs))
            return replace(unit, outer_layers=_only(unit.outer_layers, kept), inputs=inputs, outputs=outputs)
    return unit


def _only(layers: Sequence[Layer], kept: Sequence[Layer]) -> tuple[Layer, ...]:
    """A composite stays one only if all of its parts are kept."""
    return tuple(
        one
        for layer in layers
        for one in ([layer] if set(without_composites([layer])) <= set(kept) else _only(layer.parts, kept))
    )


def _save(tensors: Mapping[str, np.ndarray], folder: Path) -> Path:
    content = io.BytesIO()
    np.savez(content, *tensors.values(), names=list(tensors))
    return folder / write_hashed(folder, "tensors", ".npz", [content.getbuffer()])
