"""Real executors that a test can hold up or make fail."""

import os
import threading

from slicewright.pipeline.runtime.loaded import LoadedVariant

PATIENCE = 300  # seconds; only a guard against hanging


class Hooks:
    """`before[processor]` is called ahead of each run on that processor, with the run's stop flag."""

    def __init__(self, monkeypatch):
        self.before = {}
        self.runs = []  # (processor, start, reached, the worker's cores)
        original = LoadedVariant.new_executor
        monkeypatch.setattr(
            LoadedVariant,
            "new_executor",
            lambda variant, on, *rest: _Hooked(original(variant, on, *rest), on.name, self),
        )

    def hold(self, processor):
        """The next run on it waits until the gate is opened, and the engine may stop it meanwhile."""
        gate = Gate()

        def wait(stop):
            del self.before[processor]
            gate.entered.set()
            assert gate.opened.wait(PATIENCE)

        self.before[processor] = wait
        return gate

    def fail(self, processor, error):
        def fail(stop):
            raise error

        self.before[processor] = fail


class Gate:
    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def reached(self):
        assert self.entered.wait(PATIENCE)

    def open(self):
        self.opened.set()


class _Hooked:
    def __init__(self, executor, processor, hooks):
        self._executor, self._processor, self._hooks = executor, processor, hooks
        self.close = executor.close

    def run(self, memory, start, end, stop=None, seconds=None):
        if hook := self._hooks.before.get(self._processor):
            hook(stop)
        reached = self._executor.run(memory, start, end, stop, seconds)
        self._hooks.runs.append((self._processor, start, reached, os.sched_getaffinity(0)))
        return reached
