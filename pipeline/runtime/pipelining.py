"""Keeps several inputs in flight, so that one's first slice runs while another's second does.

The threads share only `SimpleQueue`s. Ctrl-C can leave the lock of a future or a thread pool held for ever.
"""

import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import partial
from queue import SimpleQueue

from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.runner import Runner, Stage
from slicewright.pipeline.runtime.workspace import Workspace
from slicewright.targets.errors import SlicewrightError

# Is given one item: the outputs, an error, or a function that fetches the outputs from a device.
_Result = SimpleQueue[Tensors | BaseException | Callable[[], Tensors]]
_Calls = SimpleQueue[tuple[Runner, Workspace, int, _Result] | None]


def pipelined(requests: Iterable[tuple[Runner, Tensors]]) -> Iterator[Tensors]:
    """The outputs of checked requests, in order. An error is raised in its own place in that order."""
    line = _Line()
    flying: deque[_Result] = deque()
    try:
        pending = iter(requests)
        while True:
            try:
                runner, inputs = next(pending)
            except StopIteration:
                break
            except Exception as error:
                flying.append(SimpleQueue())
                flying[-1].put(error)
                break
            flying.append(line.submit(runner, deepcopy(inputs)))  # a camera refills its buffer
            # One request for each slice and one waiting keep every processor busy; more would only add delay.
            while flying and (len(flying) > len(runner.stages) or not flying[0].empty()):
                yield line.wait_for(flying.popleft())
        while flying:
            yield line.wait_for(flying.popleft())
    finally:
        line.close()


def _on_device(stage: Stage) -> bool:
    return KINDS[stage.part.processor.kind].is_device


class _Line:
    """A thread for each processor, kept to its cores. A request is passed from one to the next.

    The caller's thread moves a request's data to and from a device, while that runs another's kernels.
    """

    def __init__(self) -> None:
        self._calls: dict[str, _Calls] = {}
        self._threads: list[threading.Thread] = []
        self._closed = False
        self._process = os.getpid()

    def submit(self, runner: Runner, inputs: Tensors) -> _Result:
        for stage in runner.stages:
            name, cores = stage.part.processor.name, stage.part.processor.cores
            if name not in self._calls:
                self._calls[name] = SimpleQueue()
                thread = threading.Thread(None, self._serve, name, (self._calls[name], cores), daemon=True)
                thread.start()
                self._threads.append(thread)
        result: _Result = SimpleQueue()
        workspace = runner.begin(inputs)
        try:
            for processor, start, end, _ in (stage.part for stage in runner.stages[:1] if _on_device(stage)):
                workspace.hand_over(processor, start, end)
        except SlicewrightError as error:
            result.put(error)
        else:
            self._pass_on(runner, workspace, 0, result)
        return result

    def wait_for(self, result: _Result) -> Tensors:
        if os.getpid() != self._process:
            raise SlicewrightError("A stream's threads do not survive a fork. Call stream() again here.")
        outputs = result.get()
        if isinstance(outputs, BaseException):
            raise outputs
        return outputs() if callable(outputs) else outputs

    def close(self) -> None:
        """Waits for the slices that are running, and drops the rest."""
        self._closed = True
        for calls in self._calls.values():
            calls.put(None)
        if not sys.is_finalizing():  # by then no other thread runs
            for thread in self._threads:
                thread.join()

    def _pass_on(self, runner: Runner, workspace: Workspace, position: int, result: _Result) -> None:
        if position == len(runner.stages):
            finish = partial(runner.finish, workspace)
            result.put(finish if any(map(_on_device, runner.stages[-1:])) else finish())
        else:
            self._calls[runner.stages[position].part.processor.name].put(
                (runner, workspace, position, result)
            )

    def _serve(self, calls: _Calls, cores: tuple[int, ...]) -> None:
        if cores:
            with contextlib.suppress(OSError):  # on a core that has gone, it runs on the others
                os.sched_setaffinity(0, cores)
        while (call := calls.get()) and not self._closed:
            runner, workspace, position, result = call
            try:
                runner.stages[position].run(workspace)
                self._pass_on(runner, workspace, position + 1, result)
            except BaseException as error:
                result.put(error)
