"""One request's way through a chain."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, NamedTuple

from slicewright.pipeline.runtime.engine.budget import Budget
from slicewright.pipeline.runtime.engine.dispatcher import Dispatcher
from slicewright.pipeline.runtime.engine.errors import DeadlineMissed, chain_missed
from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.registered import RegisteredModel
from slicewright.pipeline.runtime.engine.settings import Terms
from slicewright.pipeline.runtime.engine.work import Request


class Function(NamedTuple):
    name: str
    call: Callable[..., Any]
    arguments: int  # it gets this many of the latest results


Stage = RegisteredModel | Function


class ChainRun:
    """One thread at a time moves it on: the client at first, and then those for the chains' functions."""

    def __init__(
        self,
        name: str,
        stages: Sequence[Stage],
        budget: Budget,
        dispatcher: Dispatcher,
        terms: Terms,
        arrival: float,
        run_late: bool,
    ) -> None:
        self.future = dispatcher.new_future()
        self.queue = terms.queue
        self.expires = math.inf if run_late else arrival + terms.allowed
        models = [stage for stage in stages if isinstance(stage, RegisteredModel)]
        self.variants = {variant for model in models for variant in model._opened()[1]}
        self.parts: list[Request] = []  # the requests of the stage that it is in
        self._name, self._stages, self._budget, self._dispatcher = name, stages, budget, dispatcher
        self._terms, self._arrival, self._run_late = terms, arrival, run_late
        self._results: list[Any] = []  # the inputs, and then one a stage
        self._futures: list[RequestFuture] = []
        self._unfinished = 0
        self._stage = 0
        self._stage_began = arrival

    def start(self, inputs: Any) -> None:
        """Raises if the engine refuses the chain. A bad input fails the future."""
        self._results.append(inputs)
        first = self._stages[0]
        try:
            self._dispatcher.open_chain(self)
            if isinstance(first, Function):
                self._dispatcher.functions.post(self._advance)
            elif not self._submit_model(first):
                self._dispatcher.functions.post(self._collect)
        except BaseException as error:
            self._dispatcher.end_chain(self, None, error)
            if not isinstance(error, ValueError):
                raise

    def missed(self) -> DeadlineMissed:
        stage = self._stages[min(self._stage, len(self._stages) - 1)]
        return chain_missed(self._name, self._terms.allowed, stage.name)

    def _advance(self) -> None:
        """Run functions until a model's turn comes, or the chain ends."""
        try:
            while self._stage < len(self._stages) and not self.future.done():
                stage = self._stages[self._stage]
                if isinstance(stage, Function):
                    self._call(stage)
                elif self._submit_model(stage):
                    return
                else:
                    self._next_stage([])
            self._dispatcher.end_chain(self, self._results[-1], None)
        except BaseException as error:
            self._dispatcher.end_chain(self, None, error)

    def _call(self, function: Function) -> None:
        result = function.call(*self._results[-function.arguments :])
        with self._dispatcher.lock:
            now = time.perf_counter()
            self._budget.note(self._stage, now - self._stage_began, now)
        self._next_stage(result)

    def _next_stage(self, result: Any) -> None:
        self._results.append(result)
        self._stage += 1
        self._stage_began = time.perf_counter()

    def _submit_model(self, model: RegisteredModel) -> bool:
        """False if it was given an empty list, so that there is nothing to wait for."""
        given = self._results[-1]
        each = given if isinstance(given, list | tuple) else [given]
        if self._stage and isinstance(self._stages[self._stage - 1], RegisteredModel):
            each = [{name: outputs[name] for name in model.input_names} for outputs in each]
        parts = [model._request(inputs, self._terms, self._arrival, self._run_late) for inputs in each]
        self._futures, self._unfinished = [part.payload.future for part in parts], len(parts)
        for future in self._futures:
            Future.add_done_callback(future, self._part_ended)  # too short to need the callbacks' thread
        self._dispatcher.submit_stage(self, parts, partial(self._budget.share, self._stage))
        return bool(parts)

    def _part_ended(self, part: Future[Any]) -> None:
        """Under the engine's lock, often on a worker."""
        if error := CancelledError() if part.cancelled() else part.exception():
            if isinstance(error, DeadlineMissed):
                error = self.missed()
            self._dispatcher.functions.post(partial(self._dispatcher.end_chain, self, None, error))
            return
        self._unfinished -= 1
        if not self._unfinished:
            self._dispatcher.functions.post(self._collect)

    def _collect(self) -> None:
        futures, self._futures, self.parts = self._futures, [], []
        self.future.processors += tuple(name for future in futures for name in future.processors)
        outputs = [future.result() for future in futures]
        self._next_stage(outputs if isinstance(self._results[-1], list | tuple) else outputs[0])
        self._advance()
