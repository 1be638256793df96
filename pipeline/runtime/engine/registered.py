"""A model that an engine holds: what `Engine.register` returns."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.engine.batchable import Batcher, Shapes
from slicewright.pipeline.runtime.engine.costs import ModelCosts
from slicewright.pipeline.runtime.engine.dispatcher import Dispatcher
from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.lifetime import Lease
from slicewright.pipeline.runtime.engine.registered_variant import RegisteredVariant
from slicewright.pipeline.runtime.engine.settings import Terms, request_terms
from slicewright.pipeline.runtime.engine.work import Request
from slicewright.pipeline.runtime.engine.worker import Payload
from slicewright.pipeline.runtime.inputs import InputError
from slicewright.pipeline.runtime.loaded import LoadedBundle

_WARM_UP_RUNS = 2


class RegisteredModel:
    """Any number of threads may use one at once."""

    def __init__(
        self,
        name: str,
        bundle: LoadedBundle,
        variants: Sequence[RegisteredVariant],
        lease: Lease,
        max_batch: int,
    ) -> None:
        self.name = name
        self.input_names = tuple(bundle.variants[0].inputs)
        self.output_names = tuple(bundle.variants[0].outputs)
        self._loaded: tuple[LoadedBundle, Sequence[RegisteredVariant]] | None = (bundle, variants)
        self._lease, self._dispatcher = lease, lease.dispatcher
        self._batcher = None
        if max_batch > 1:
            self._batcher = Batcher(partial(_find, bundle, variants), max_batch, self._dispatcher.new_future)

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
        terms = request_terms(self._dispatcher.scheduler, policy, deadline_ms, processor)
        try:
            request = self._request(inputs, terms, arrival, run_late)
        except ValueError as error:
            future = self._dispatcher.new_future()
            future._settle(None, error)
            return future
        return self._dispatcher.submit(request)

    def __repr__(self) -> str:
        return f"<slicewright.RegisteredModel {self.name!r}>"

    def _opened(self) -> tuple[LoadedBundle, Sequence[RegisteredVariant]]:
        return self._loaded or self._dispatcher.refuse(self.name)

    def _request(self, inputs: Any, terms: Terms, arrival: float, run_late: bool) -> Request:
        bundle, variants = self._opened()
        loaded, arrays = bundle.check_inputs(inputs)
        variant = variants[loaded.index]
        start = variant.sizes.start_for(arrays)
        progress = start if terms.wanted is None else start._replace(wanted=terms.wanted)
        payload = Payload.of(variant, variant.copy_inputs(arrays), self._dispatcher.new_future())
        request = Request(
            self.name, arrival, arrival + terms.allowed, progress, terms.queue, run_late, payload
        )
        if batcher := self._batcher:
            batcher.mark(request)
        return request

    def _seconds(self) -> float:
        """The estimate for a typical request on an idle machine."""
        start = self._opened()[1][0].start
        with self._dispatcher.lock:
            return start.model.least_seconds(start)


def _find(
    bundle: LoadedBundle, variants: Sequence[RegisteredVariant], shapes: Shapes
) -> tuple[RegisteredVariant, ModelCosts] | None:
    types = bundle.variants[0].types
    try:
        loaded, arrays = bundle.check_inputs(
            {name: np.empty(shape, types[name].dtype) for name, shape in shapes.items()}
        )
    except InputError:
        return None
    return variants[loaded.index], variants[loaded.index].sizes.start_for(arrays).model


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
            request.payload = Payload(variant, inputs, dispatcher.new_future())
            futures.append(dispatcher.submit(request, internal=True))
        wait(futures)
