"""Models and the user's own functions in a row, under one deadline: what `Engine.chain` returns."""

import inspect
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

from slicewright.pipeline.runtime.engine.budget import Budget
from slicewright.pipeline.runtime.engine.chain_run import ChainRun, Function, Stage
from slicewright.pipeline.runtime.engine.errors import SettingError
from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.lifetime import Lease
from slicewright.pipeline.runtime.engine.registered import RegisteredModel
from slicewright.pipeline.runtime.engine.settings import request_terms


class Chain:
    """Any number of threads may use one at once."""

    def __init__(self, stages: Sequence[RegisteredModel | Callable[..., Any]], lease: Lease) -> None:
        self._lease, self._dispatcher = lease, lease.dispatcher
        self._stages = [self._checked(stage, number) for number, stage in enumerate(stages)]
        if not any(isinstance(stage, RegisteredModel) for stage in stages):
            raise SettingError(
                "A chain needs at least one model, as in engine.chain(detector, crop, reader)."
            )
        for before, after in pairwise(stages):
            if isinstance(before, RegisteredModel) and isinstance(after, RegisteredModel):
                _check_names(before, after)
        self.name = " > ".join(stage.name for stage in self._stages)
        self._shows_inputs = any(
            isinstance(stage, Function) and stage.arguments > number
            for number, stage in enumerate(self._stages)
        )
        self._budget = Budget(
            [0.0 if isinstance(each, Function) else each._seconds() for each in self._stages]
        )
        self._dispatcher.prepare_for_chains()

    def submit(
        self,
        inputs: Any,
        policy: str | None = None,
        *,
        deadline_ms: float | None = None,
        run_late: bool = False,
        processor: str | None = None,
    ) -> RequestFuture:
        """A future of the last stage's result. The arguments are as for a model, and cover all stages."""
        arrival = time.perf_counter()
        terms = request_terms(self._dispatcher.scheduler, policy, deadline_ms, processor)
        inputs = deepcopy(inputs) if self._shows_inputs else inputs  # a model makes its own copy
        run = ChainRun(self.name, self._stages, self._budget, self._dispatcher, terms, arrival, run_late)
        run.start(inputs)
        return run.future

    def __repr__(self) -> str:
        return f"<slicewright.Chain {self.name!r}>"

    def _checked(self, stage: RegisteredModel | Callable[..., Any], number: int) -> Stage:
        if isinstance(stage, RegisteredModel) and stage._dispatcher is self._dispatcher:
            return stage
        if not callable(stage) or inspect.iscoroutinefunction(stage):
            raise SettingError(
                f"A stage is a plain function, or a model from this engine's register(), not {stage!r}."
            )
        name = getattr(stage, "__name__", type(stage).__name__)
        arguments = _required_arguments(stage)
        if not 1 <= arguments <= number + 1:
            raise SettingError(
                f"The function {name!r} has {arguments} required parameters. It gets the latest results, of "
                f"which there are {number + 1} at that point, the chain's inputs included."
            )
        return Function(name, stage, arguments)


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions do not say
        return 1
    positional = [each for each in parameters if each.kind <= each.VAR_POSITIONAL]
    required = sum(each.default is each.empty and each.kind != each.VAR_POSITIONAL for each in positional)
    return required or min(len(positional), 1)


def _check_names(before: RegisteredModel, after: RegisteredModel) -> None:
    if missing := [name for name in after.input_names if name not in before.output_names]:
        raise SettingError(
            f"{after.name!r} takes {missing[0]!r}, which is no output of {before.name!r}. "
            "Put a function between them that returns the inputs by name."
        )
