"""Keeps several inputs in flight, so that one's first slice runs while another's second does."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy

from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.runner import Runner
from slicewright.pipeline.runtime.workspace import Workspace


def pipelined(requests: Iterable[tuple[Runner, Tensors]]) -> Iterator[Tensors]:
    """The outputs of checked requests, in order. An error is raised in its own place in that order."""
    line = _Line()
    flying: deque[Future[Tensors]] = deque()
    try:
        pending = iter(requests)
        while True:
            try:
                runner, inputs = next(pending)
            except StopIteration:
                break
            except Exception as error:
                flying.append(Future())
                flying[-1].set_exception(error)
                break
            flying.append(line.submit(runner, deepcopy(inputs)))  # a camera refills its buffer
            # One request for each slice and one waiting keep every processor busy; more would only add delay.
            while flying and (len(flying) > len(runner.stages) or flying[0].done()):
                yield flying.popleft().result()
        while flying:
            yield flying.popleft().result()
    finally:
        line.close()


class _Line:
    """A thread for each processor, kept to its cores. A request is passed from one to the next."""

    def __init__(self) -> None:
        self._threads: dict[str, ThreadPoolExecutor] = {}

    def submit(self, runner: Runner, inputs: Tensors) -> Future[Tensors]:
        for stage in runner.stages:
            processor = stage.part.processor
            if processor.name not in self._threads:
                self._threads[processor.name] = ThreadPoolExecutor(
                    1, processor.name, _pin, (processor.cores,)
                )
        result: Future[Tensors] = Future()
        self._pass_on(runner, runner.begin(inputs), 0, result)
        return result

    def close(self) -> None:
        """Waits for the slices that are running, and drops the rest."""
        for thread in self._threads.values():
            thread.shutdown(cancel_futures=True)

    def _pass_on(self, runner: Runner, workspace: Workspace, position: int, result: Future[Tensors]) -> None:
        if position == len(runner.stages):
            result.set_result(runner.finish(workspace))
        else:
            thread = self._threads[runner.stages[position].part.processor.name]
            thread.submit(self._run, runner, workspace, position, result)

    def _run(self, runner: Runner, workspace: Workspace, position: int, result: Future[Tensors]) -> None:
        try:
            runner.stages[position].run(workspace)
            self._pass_on(runner, workspace, position + 1, result)
        except BaseException as error:
            result.set_exception(error)


def _pin(cores: tuple[int, ...]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)
