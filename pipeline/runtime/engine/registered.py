"""A model that an engine holds: what `Engine.register` returns."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait

import numpy as np

from slicewright.pipeline.runtime.engine.dispatcher import Dispatcher
from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.lifetime import Lease
from slicewright.pipeline.runtime.engine.registered_variant import RegisteredVariant
from slicewright.pipeline.runtime.engine.settings import request_terms
from slicewright.pipeline.runtime.engine.work import Request
from slicewright.pipeline.runtime.loaded import LoadedBundle

_WARM_UP_RUNS = 2


class RegisteredModel:
    """Any number of threads may use one at once."""

    def __init__(
        self, name: str, bundle: LoadedBundle, variants: Sequence[RegisteredVariant], lease: Lease
    ) -> None:
        self.name = name
        self.input_names = tuple(bundle.variants[0].inputs)
        self.output_names = tuple(bundle.variants[0].outputs)
        self._loaded: tuple[LoadedBundle, Sequence[RegisteredVariant]] | None = (bundle, variants)
        self._lease, self._dispatcher = lease, lease.dispatcher

    def submit(
        self,
        inputs: Mapping[str, np.ndarray],
        policy: str | None = None,
        *,
        deadline_ms: float | None = None,
        run_late: bool = False,
        processor: str | None = None,
    ) -> RequestFuture:
        """A future of the outputs by ONNX name. The inputs are copied, so they may be refilled at once.

        The policy is by default `deadline` with a deadline, else `fixed` with a processor, else `latency`.
        A request that can no longer meet its deadline fails with `DeadlineMissed`, unless `run_late`.
        A full queue raises `QueueFull` here. A bad input fails the future.
        """
        arrival = time.perf_counter()
        dispatcher = self._dispatcher
        queue, allowed, wanted = request_terms(dispatcher.scheduler, policy, deadline_ms, processor)
        bundle, variants = self._loaded or dispatcher.refuse(self.name)
        try:
            loaded, arrays = bundle.check_inputs(inputs)
        except ValueError as error:
            return dispatcher.failed(error)
        variant = variants[loaded.index]
        progress = variant.start if wanted is None else variant.start._replace(wanted=wanted)
        request = Request(self.name, arrival, arrival + allowed, progress, queue, run_late)
        return dispatcher.submit(request, variant, variant.copy_inputs(arrays))

    def __repr__(self) -> str:
        return f"<slicewright.RegisteredModel {self.name!r}>"


def warm_up(variant: RegisteredVariant, dispatcher: Dispatcher) -> None:
    """Run zeros on every processor, so that no real request pays for cold memory or meets a wrong estimate.

    The model need not accept zeros: a run that fails has only warmed less.
    """
    inputs = variant.blank_inputs()
    if inputs is None:
        return
    queue = dispatcher.scheduler.queues["background"]
    for _ in range(_WARM_UP_RUNS):
        futures = []
        for name in variant.executors:
            request = Request(variant.name, time.perf_counter(), math.inf, variant.start, queue)
            request.progress = request.progress._replace(wanted=name)
            futures.append(dispatcher.submit(request, variant, inputs, internal=True))
        wait(futures)
