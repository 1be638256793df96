"""`slicewright.load`: a bundle that is ready to run its plan."""

import operator
import os
import warnings
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.binding import Handle, runtime
from slicewright.pipeline.runtime.cuda.call import run_on_gpu
from slicewright.pipeline.runtime.direct_call import Call, copy_into, prepare_call
from slicewright.pipeline.runtime.inputs import MOST_REMEMBERED, OnGpuError, Tensors
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.route import local_route
from slicewright.pipeline.runtime.runner import Runner, SetClock, assign_locks
from slicewright.pipeline.runtime.tensor_info import TensorInfo, compiled_info
from slicewright.targets.errors import SlicewrightError


class Model:
    """What `load` returns. Any number of threads may use one at once. It pickles as its path."""

    def __init__(self, bundle: LoadedBundle, set_clocks: bool = False, threads: int | None = None) -> None:
        self._bundle, self._threads = bundle, _thread_count(threads)
        address = runtime().sw_open_model(bundle.handle.address, self._threads or 0)
        self._handle = Handle(address, runtime().slicewright_unload, bundle.handle)
        for line in (runtime().slicewright_warning(address) or b"").splitlines():
            warnings.warn(line.decode(errors="surrogateescape"), stacklevel=1)
        self._calls: dict[Hashable, Call] = {}  # by the inputs' shapes
        self._runners: list[Runner] = []
        self._set_clock: SetClock | None = None
        if set_clocks:
            from slicewright.targets.clock_control import ClockControl

            clocks = ClockControl()
            weakref.finalize(self, clocks.close)
            self._set_clock = clocks.set

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_again, (str(self._bundle.folder), self._set_clock is not None, self._threads)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self._bundle.variants[0].inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self._bundle.variants[0].outputs)

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        """Each input's shape and type, by name and in the model's order."""
        return self._describe(self.input_names, runtime().slicewright_input_info)

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        return self._describe(self.output_names, runtime().slicewright_output_info)

    def run(
        self, inputs: Mapping[str, np.ndarray], *, out: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, np.ndarray]:
        """The model's outputs by ONNX name. They are new arrays, or are written into those in `out`.

        If an input is a tensor on a CUDA device, such as PyTorch's, the outputs stay there too.
        """
        if self._set_clock:
            runner, arrays = self._checked(inputs)
            return copy_into(out, runner.run(arrays))
        try:
            arrays, shapes = self._bundle.signature.convert(inputs)
        except OnGpuError:
            return run_on_gpu(self._handle, self._bundle.variants[0].outputs, inputs, out)
        call = self._calls.get(shapes)
        if call is None:
            call = prepare_call(self._handle, self._bundle.variants[0].outputs, arrays)
            if len(self._calls) >= MOST_REMEMBERED:
                self._calls.clear()
            self._calls[shapes] = call
        return call(arrays, out)

    def stream(self, inputs: Iterable[Mapping[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
        """The outputs for each of `inputs` in order, with successive inputs in different slices at once.

        This is how a plan for throughput gains. Each input is copied, so its arrays may be refilled.
        """
        from slicewright.pipeline.runtime.pipelining import pipelined

        return pipelined(map(self._checked, inputs))

    def _describe(self, names: tuple[str, ...], info: Any) -> dict[str, TensorInfo]:
        model = self._bundle.manifest.model
        declared = {value.name: value for value in (*model.outputs, *model.inputs)} if model else {}
        return {
            name: compiled_info(info(self._handle.address, index).contents, declared.get(name))
            for index, name in enumerate(names)
        }

    def _checked(self, inputs: Mapping[str, Any]) -> tuple[Runner, Tensors]:
        """For those who go slice by slice."""
        variant, arrays = self._bundle.check_inputs(inputs)
        if not self._runners:
            routes = {each: local_route(self._handle, each) for each in self._bundle.variants}
            locks = assign_locks(part.processor for route in routes.values() for part in route)
            self._runners = [Runner(*pair, locks, self._set_clock, self._threads) for pair in routes.items()]
        return self._runners[variant.index], arrays


def load(bundle: str | os.PathLike[str], *, set_clocks: bool = False, threads: int | None = None) -> Model:
    """Open a bundle that `compile` wrote. It holds native code: load only those that you trust.

    With `set_clocks`, each slice runs at its planned frequency. The clocks are restored when the model is
    deleted or the process ends. `threads` is the most that one call runs on. By default there is one for each
    core, within the cgroup's CPU quota.
    """
    return Model(LoadedBundle(bundle), set_clocks, threads)


def bundle_of(model: Model) -> LoadedBundle:
    """For Slicewright's own use: a model's methods are all public."""
    return model._bundle


def _load_again(bundle: str, set_clocks: bool, threads: int | None) -> Model:
    return load(bundle, set_clocks=set_clocks, threads=threads)


def _thread_count(threads: Any) -> int | None:
    if threads is None:
        return None
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or threads < 1:
        raise SlicewrightError(f"threads must be a whole number from 1 up, or None, not {threads!r}.")
    return min(operator.index(threads), 1 << 20)
