"""`slicewright.load`: a bundle that is ready to run its plan."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.route import local_route
from slicewright.pipeline.runtime.runner import Runner, assign_locks


class Model:
    """What `load` returns. Any number of threads may use one at once."""

    def __init__(self, bundle: LoadedBundle, set_clocks: bool = False) -> None:
        routes = [local_route(variant) for variant in bundle.variants]
        locks = assign_locks(part.processor for route in routes for part in route)
        self._bundle = bundle
        set_clock = None
        if set_clocks:
            from slicewright.targets.clock_control import ClockControl

            clocks = ClockControl()
            weakref.finalize(self, clocks.close)
            set_clock = clocks.set
        self._runners = [
            Runner(*pair, locks, set_clock) for pair in zip(bundle.variants, routes, strict=True)
        ]
        for runner in self._runners:
            weakref.finalize(self, runner.close).atexit = False  # a daemon thread may still be in a run

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self._bundle.variants[0].inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self._bundle.variants[0].outputs)

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The model's outputs by ONNX name, as new arrays."""
        runner, arrays = self._checked(inputs)
        return runner.run(arrays)

    def stream(self, inputs: Iterable[Mapping[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
        """The outputs for each of `inputs` in order, with successive inputs in different slices at once.

        This is how a plan for throughput gains. Each input is copied, so its arrays may be refilled.
        """
        from slicewright.pipeline.runtime.pipelining import pipelined

        return pipelined(map(self._checked, inputs))

    def _checked(self, inputs: Mapping[str, Any]) -> tuple[Runner, dict[str, Any]]:
        variant, arrays = self._bundle.check_inputs(inputs)
        return self._runners[variant.index], arrays


def load(bundle: str | os.PathLike[str], *, set_clocks: bool = False) -> Model:
    """Open a bundle that `compile` wrote. It holds native code: load only those that you trust.

    With `set_clocks`, each slice runs at its planned frequency. The clocks are restored when the model is
    deleted or the process ends.
    """
    return Model(LoadedBundle(bundle), set_clocks)
