"""Times whole runs of a model, by slice and by unit. Units always run in sequence, as in real use."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from slicewright.pipeline.planning.profile import Transfer
from slicewright.pipeline.profiling.statistics import repeat, typical
from slicewright.pipeline.runtime.backend import Executor
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.targets.processor import Processor

_LONG_SLICES = 8


class RunTimes(NamedTuple):
    """The seconds of one run. `units` is zero unless the units were timed one by one."""

    slices: np.ndarray
    hand_overs: np.ndarray  # before each slice
    units: np.ndarray
    call: float  # taking the inputs and returning the outputs


class ModelTimer:
    """`able` says which units each of `processors` runs. Together they run every unit."""

    def __init__(
        self,
        variant: LoadedVariant,
        processors: Sequence[Processor],
        able: Mapping[str, Sequence[bool]],
        inputs: Mapping[str, Any],
    ) -> None:
        self.variant, self.processors, self.able = variant, list(processors), able
        self.workspace = variant.new_workspace()
        self.seen_bytes = {name: _size(value) for name, value in inputs.items()}
        self.inputs = inputs
        self._executors: dict[str, Executor] = {}

    def route(self, processor: Processor) -> list[LocalSlice]:
        """On `processor` wherever it can, and on the first other that can elsewhere."""
        choices = [processor, *self.processors]
        units = range(len(self.variant.units))
        slices = []
        for runner, group in groupby(units, lambda unit: next(p for p in choices if self.able[p.name][unit])):
            members = list(group)
            slices.append(LocalSlice(runner, members[0], members[-1] + 1))
        return slices

    def time_run(
        self,
        slices: Sequence[LocalSlice],
        by_unit: Processor | None = None,
        between: Callable[[], None] | None = None,
    ) -> RunTimes:
        """Times the units on `by_unit` one by one. Calls `between` before and after every slice."""
        times = RunTimes(np.zeros(len(slices)), np.zeros(len(slices)), np.zeros(len(self.variant.units)), 0.0)
        executors = [self._executor(part.processor) for part in slices]
        began = time.perf_counter()
        self.workspace.begin(self.inputs)
        call = time.perf_counter() - began
        for index, (part, executor) in enumerate(zip(slices, executors, strict=True)):
            seconds = times.units if part.processor == by_unit else None
            if between:
                between()
            began = time.perf_counter()
            self.workspace.hand_over(part.processor, part.start, part.end)
            handed = time.perf_counter()
            self.workspace.run(part.processor, executor, part.start, part.end, None, seconds)
            times.slices[index], times.hand_overs[index] = time.perf_counter() - handed, handed - began
        if between:
            between()
        began = time.perf_counter()
        self.workspace.outputs()
        return times._replace(call=call + time.perf_counter() - began)

    def in_turns(self, routes: Sequence[Sequence[LocalSlice]], seconds: float) -> list[RunTimes]:
        """Typical times of each route, run in turns. An untimed run before each one fills the caches."""

        def turn(route: Sequence[LocalSlice]) -> RunTimes:
            self.time_run(route)
            return self.time_run(route)

        rounds = repeat(lambda: [turn(route) for route in routes], seconds)
        return [typical_run(runs) for runs in zip(*rounds, strict=True)]

    def bytes_of(self, name: str) -> int:
        types = self.variant.types
        return types[name].nbytes if name in types else self.seen_bytes.get(name, 0)

    def copy_seconds(self, transfer: Transfer, names: Iterable[str]) -> float:
        return sum(transfer.seconds + transfer.seconds_per_byte * self.bytes_of(name) for name in names)

    def note_sizes(self, slices: Sequence[LocalSlice]) -> None:
        """After a run, records the sizes that depend on data. A session shows only its own outputs."""
        for part in slices:
            if KINDS[part.processor.kind].has_our_kernels or part.end == part.start + 1:
                for unit in self.variant.units[part.start : part.end]:
                    open_ones = (name for name in unit.outputs if name not in self.variant.types)
                    self.seen_bytes |= {name: _size(self.workspace.read(name)) for name in open_ones}

    def close(self) -> None:
        for executor in self._executors.values():
            executor.close()
        self._executors.clear()

    def _executor(self, processor: Processor) -> Executor:
        if processor.name not in self._executors:
            self._executors[processor.name] = self.variant.new_executor(processor)
        return self._executors[processor.name]


def typical_run(runs: Sequence[RunTimes]) -> RunTimes:
    return RunTimes(*(typical(series) for series in zip(*runs, strict=True)))


def long_slices(timer: ModelTimer, processor: Processor) -> list[LocalSlice]:
    """The processor's route, cut into a few slices about as long as those of a mixed plan."""
    units = np.flatnonzero(timer.able[processor.name]).tolist()
    return split(timer.route(processor), processor, evenly([*units, units[-1] + 1], _LONG_SLICES + 1))


def split(slices: Sequence[LocalSlice], processor: Processor, cuts: Sequence[int]) -> list[LocalSlice]:
    """`slices`, with those of `processor` cut before each of the units `cuts`."""
    pieces = []
    for part in slices:
        inner = {cut for cut in cuts if part.start < cut < part.end and part.processor is processor}
        pieces += [
            LocalSlice(part.processor, *ends) for ends in pairwise([part.start, *sorted(inner), part.end])
        ]
    return pieces


def own_slices(slices: Sequence[LocalSlice], processor: Processor) -> list[int]:
    return [index for index, part in enumerate(slices) if part.processor is processor]


def evenly(items: Sequence[Any], count: int) -> list[Any]:
    positions = np.linspace(0, len(items) - 1, min(count, len(items))).round()
    return [items[int(position)] for position in positions]


def _size(value: Any) -> int:
    return sum(map(_size, value)) if isinstance(value, list) else int(getattr(value, "nbytes", 0))
