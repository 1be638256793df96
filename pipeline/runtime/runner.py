"""Runs one variant's slices in order. This serves streams, setting clocks, and the compiler's own checks."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from slicewright.pipeline.runtime.backend import Executor
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.runtime.workspace import Workspace
from slicewright.targets.processor import Processor

Locks = tuple[threading.Lock, ...]
SetClock = Callable[[Processor, float], None]


def assign_locks(processors: Iterable[Processor]) -> dict[str, Locks]:
    """What each processor holds while it sets its clock and runs, by name. Overlapping ones share a lock."""
    users: dict[str, set[str]] = defaultdict(set)
    for processor in processors:
        for resource in processor.resources:
            users[resource].add(processor.name)
    held: dict[str, Locks] = defaultdict(tuple)
    for names in dict.fromkeys(map(frozenset, users.values())):  # all take them in this order: no deadlock
        lock = threading.Lock()
        for name in names:
            held[name] += (lock,)
    return held


@dataclass(frozen=True, slots=True)
class Stage:
    part: LocalSlice
    executor: Executor
    locks: Locks
    set_clock: SetClock | None

    def run(self, workspace: Workspace, held: int = 0) -> None:
        if self.set_clock and held < len(self.locks):
            with self.locks[held]:
                return self.run(workspace, held + 1)
        processor, start, end, mhz = self.part
        if self.set_clock and mhz:
            self.set_clock(processor, mhz)
        workspace.run(processor, self.executor, start, end)


class Runner:
    """Safe from many threads: each request has its own workspace, and takes its turn on each processor."""

    def __init__(
        self,
        variant: LoadedVariant,
        route: Sequence[LocalSlice],
        locks: Mapping[str, Locks] | None = None,
        set_clock: SetClock | None = None,
        threads: int | None = None,
    ) -> None:
        processors = dict.fromkeys(part.processor for part in route)
        locks = locks or assign_locks(processors)
        self._variant = variant
        self._executors = {processor: variant.new_executor(processor, threads) for processor in processors}
        self._idle: list[Workspace] = []  # `pop` and `append` are atomic
        self.stages = [
            Stage(part, self._executors[part.processor], locks[part.processor.name], set_clock)
            for part in route
        ]

    def run(self, inputs: Mapping[str, Any]) -> Tensors:
        """`inputs` have been checked."""
        workspace = self.begin(inputs)
        for stage in self.stages:
            stage.run(workspace)
        return self.finish(workspace)

    def begin(self, inputs: Mapping[str, Any]) -> Workspace:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._variant.new_workspace()
        workspace.begin(inputs)
        return workspace

    def finish(self, workspace: Workspace) -> Tensors:
        """The workspace of a request that failed is never finished, and so is never used again."""
        outputs = workspace.outputs()
        workspace.end()
        self._idle.append(workspace)
        return outputs

    def close(self) -> None:
        for executor in self._executors.values():
            executor.close()
