"""`slicewright.Engine`: many models on many processors."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, Self

from slicewright.pipeline.runtime.engine import lifetime, registered, settings
from slicewright.pipeline.runtime.engine.batchable import check_batchable
from slicewright.pipeline.runtime.engine.chain import Chain
from slicewright.pipeline.runtime.engine.dispatcher import Dispatcher
from slicewright.pipeline.runtime.engine.errors import SettingError
from slicewright.pipeline.runtime.engine.learned import Learned, LearnedModel
from slicewright.pipeline.runtime.engine.policies import DEFAULT_PRIORITY, Policy
from slicewright.pipeline.runtime.engine.registered import RegisteredModel
from slicewright.pipeline.runtime.engine.registered_variant import RegisteredVariant, able_processors
from slicewright.pipeline.runtime.engine.signals import interrupted_the_engine
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.targets.resolve import resolve_targets

PathLike = str | os.PathLike[str]


class Engine:
    """Runs the requests of several models on one worker a processor. Every method is safe from any thread.

    `priorities` changes those of the named policies' queues; higher goes first. A lower queue is still given
    `min_share` of a processor's time. A queue holds at most `max_pending` unfinished requests. `estimates`
    is a file from `save_estimates`, and may be missing. While the engine is open, Python's switch interval is
    at most `switch_interval_ms`; None leaves it alone.
    """

    def __init__(
        self,
        targets: str | Sequence[str] = "cpu",
        *,
        platform: PathLike | None = None,
        priorities: Mapping[str, float] | None = None,
        min_share: float = settings.MIN_SHARE,
        max_pending: int = settings.MAX_PENDING,
        estimates: PathLike | None = None,
        switch_interval_ms: float | None = 0.2,
    ) -> None:
        self._scheduler = settings.new_scheduler(priorities, min_share, max_pending)
        self._targets = resolve_targets(targets, None if platform is None else Path(platform))
        for target in self._targets:
            if not target.present:
                raise SettingError(f"The engine cannot use {target.name}: {target.description}.")
        if switch_interval_ms is not None and not 0.001 <= switch_interval_ms <= 1000:
            raise SettingError(
                f"switch_interval_ms is from 0.001 to 1000, or None, not {switch_interval_ms!r}."
            )
        self._learned: dict[str, LearnedModel] = {}
        if estimates is not None and Path(estimates).exists():
            self._learned.update(Learned.read(Path(estimates)).models)
        self._models: dict[RegisteredModel, list[RegisteredVariant]] = {}
        self._dispatcher = Dispatcher(self._scheduler)
        self._lease = lifetime.Lease(self._dispatcher, switch_interval_ms)
        for target in self._targets:
            self._dispatcher.add_processor(target)

    def register(
        self,
        bundle: PathLike,
        *,
        name: str | None = None,
        warm_up: bool = True,
        batchable: bool = False,
        max_batch: int = settings.MAX_BATCH,
    ) -> RegisteredModel:
        """Load a bundle. With `warm_up`, it first runs twice on each processor, as background work.

        `batchable` promises that each row of the outputs depends only on the same row of the inputs. Waiting
        requests may then be merged, up to `max_batch` rows.
        """
        self._dispatcher.check_open()
        loaded = LoadedBundle(bundle)
        name = name or loaded.manifest.name
        if batchable:
            check_batchable(name, loaded, max_batch)
        variants: list[RegisteredVariant] = []
        model = RegisteredModel(name, loaded, variants, self._lease, max_batch if batchable else 1)
        try:
            for each in loaded.variants:
                variants.append(self._register_variant(model.name, each))
            with self._dispatcher.lock:
                self._dispatcher.check_open()
                self._models[model] = variants
            if warm_up:
                for variant in variants:
                    registered.warm_up(variant, self._dispatcher)
        except BaseException:
            self._dispatcher.remove(variants, cancel=True)
            self._forget([model])
            raise
        return model

    def unregister(self, model: RegisteredModel, *, cancel: bool = False) -> None:
        """Wait for the model's requests, or cancel them, and free its memory."""
        if getattr(model, "_dispatcher", None) is not self._dispatcher:
            raise SettingError(f"{model!r} is not a model that this engine's register() returned.")
        self._dispatcher.remove(self._models.get(model, []), cancel)
        self._forget([model])

    def chain(self, *stages: RegisteredModel | Callable[..., Any]) -> Chain:
        """Models and functions that run one after another, under one deadline.

        A function gets the latest results, one for each required parameter: `crop(boxes)`, or
        `crop(frame, boxes)`. Before a model it returns that model's inputs, or a list of them for one request
        each.
        """
        return Chain(stages, self._lease)

    def register_policy(self, name: str, policy: Policy, *, priority: float = DEFAULT_PRIORITY) -> None:
        """Give a policy of your own a queue. It is an object with a method `schedule(pending, decision)`."""
        with self._dispatcher.lock:
            settings.add_policy(self._scheduler, name, policy, priority)

    def restore(self, processor: str) -> None:
        """Use a processor again that was taken out."""
        with self._dispatcher.lock:
            self._scheduler.processors[settings.find_processor(self._scheduler, processor)].failure = None
        self._dispatcher.decide()

    def status(self) -> dict[str, Any]:
        """Each processor's state, and the number of unfinished requests in each queue."""
        with self._dispatcher.lock:
            processors = {
                name: {
                    "busy_seconds": state.busy_seconds,
                    "mhz": state.mhz,
                    "slowdown": state.pace.slowdown,
                    "failure": None if state.failure is None else repr(state.failure),
                }
                for name, state in self._scheduler.processors.items()
            }
            queues = {name: queue.size for name, queue in self._scheduler.queues.items()}
        return {"processors": processors, "queues": queues}

    def save_estimates(self, path: PathLike) -> None:
        """Write what has been learned, also of models that are gone. It works after `close` too."""
        with self._dispatcher.lock:
            for variants in self._models.values():
                self._remember(variants)
            models = self._learned.copy()
        Learned(models=models).save(Path(path))

    def close(self, *, cancel: bool = False) -> None:
        """Take no more requests, wait for those pending or cancel them, and stop the workers.

        Ctrl-C during the wait cancels the rest. In a signal handler that has interrupted the engine itself,
        it cannot wait: the engine closes once the handler is over, and the program's exit waits for that.
        """
        self._close(cancel, sys._getframe().f_back)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._close(error_type is not None, sys._getframe().f_back)

    def _close(self, cancel: bool, caller: FrameType | None) -> None:
        if interrupted_the_engine(caller) or self._dispatcher.functions.include_the_caller():
            lifetime.close_on_another_thread(self._dispatcher, cancel, daemon=False)
            return
        try:
            lifetime.close(self._dispatcher, cancel)
        finally:
            self._forget(self._models.copy())

    def _register_variant(self, name: str, loaded: LoadedVariant) -> RegisteredVariant:
        able = able_processors(loaded, self._targets)
        variant = RegisteredVariant(name, loaded, able, list(map(self._dispatcher.add_processor, able)))
        if learned := self._learned.get(variant.fingerprint):
            learned.seed(variant.costs)
        with self._dispatcher.lock:
            self._dispatcher.variants.add(variant)
        return variant

    def _forget(self, models: Iterable[RegisteredModel]) -> None:
        with self._dispatcher.lock:
            for model in models:
                self._remember(self._models.pop(model, []))
                model._loaded = model._batcher = None

    def _remember(self, variants: Sequence[RegisteredVariant]) -> None:
        for variant in variants:
            known = self._learned.get(variant.fingerprint)
            latest = LearnedModel.of(variant.name, variant.costs)
            processors = (known.processors if known else {}) | latest.processors
            self._learned[variant.fingerprint] = latest.model_copy(update={"processors": processors})
