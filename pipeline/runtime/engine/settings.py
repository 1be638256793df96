"""Checks what the engine and the simulator are given, and builds a scheduler and requests from it."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from slicewright.pipeline.runtime.engine.errors import SettingError
from slicewright.pipeline.runtime.engine.policies import BUILT_IN, Policy
from slicewright.pipeline.runtime.engine.queues import Queue
from slicewright.pipeline.runtime.engine.scheduler import Scheduler
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.local import local_processor
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.names import canonical_name

MIN_SHARE = 0.05
MAX_PENDING = 1024
MAX_BATCH = 32


class Terms(NamedTuple):
    queue: Queue
    allowed: float  # seconds; negative if the budget is already spent
    wanted: str | None  # a processor's canonical name


def new_scheduler(
    priorities: Mapping[str, float] | None = None,
    min_share: float = MIN_SHARE,
    max_pending: int = MAX_PENDING,
) -> Scheduler:
    if not _is_number(min_share) or not 0 <= min_share <= 0.5:
        raise SettingError(f"min_share is a fraction from 0 to 0.5, not {min_share!r}.")
    if not isinstance(max_pending, Integral) or max_pending < 1:
        raise SettingError(f"max_pending is a whole number of at least 1, not {max_pending!r}.")
    queues = {name: Queue(name, policy(), priority) for name, (policy, priority) in BUILT_IN.items()}
    scheduler = Scheduler(queues, min_share, max_pending)
    for name, priority in (priorities or {}).items():
        find_queue(scheduler, name).priority = _priority(name, priority)
    return scheduler


def default_targets(bundles: Iterable[LoadedBundle]) -> list[str]:
    """Those that the bundles were compiled for and that this machine has."""
    compiled = [each for bundle in bundles for each in bundle.processors if not each.fallback]
    return list(dict.fromkeys(each.name for each in compiled if local_processor(each).present)) or ["cpu"]


def add_policy(scheduler: Scheduler, name: str, policy: Policy, priority: float) -> None:
    if isinstance(policy, type) or not callable(getattr(policy, "schedule", None)):
        raise SettingError(
            f"A policy is an object with a method schedule(pending, decision), not {policy!r}."
        )
    key = policy_name(name)
    if key in scheduler.queues:
        raise SettingError(f"There already is a policy {name!r}. Choose another name.")
    scheduler.queues[key] = Queue(key, policy, _priority(name, priority))


def policy_name(name: str) -> str:
    return str(name).strip().lower().replace("_", "-").replace(" ", "-")


def find_queue(scheduler: Scheduler, policy: str) -> Queue:
    queue = scheduler.queues.get(str(policy)) or scheduler.queues.get(policy_name(policy))
    if queue is None:
        raise SettingError(f"Unknown policy {policy!r}. The policies are {', '.join(scheduler.queues)}.")
    return queue


def find_processor(scheduler: Scheduler, processor: str) -> str:
    try:
        name = processor if processor in scheduler.processors else canonical_name(str(processor))
    except SlicewrightError as error:
        raise SettingError(str(error)) from None
    if name not in scheduler.processors:
        raise SettingError(f"The engine has no {name}. Its processors are {', '.join(scheduler.processors)}.")
    return name


def request_terms(
    scheduler: Scheduler, policy: str | None, deadline_ms: float | None, processor: str | None
) -> Terms:
    if deadline_ms is not None and not _is_number(deadline_ms):
        raise SettingError(f"deadline_ms is a number of milliseconds from now, not {deadline_ms!r}.")
    if policy is None:
        policy = "deadline" if deadline_ms is not None else "latency" if processor is None else "fixed"
    queue = find_queue(scheduler, policy)
    if queue.name == "deadline" and deadline_ms is None:
        raise SettingError("The policy 'deadline' needs deadline_ms.")
    if queue.name == "fixed" and processor is None:
        raise SettingError(f"The policy 'fixed' needs a processor: one of {', '.join(scheduler.processors)}.")
    allowed = math.inf if deadline_ms is None else float(deadline_ms) / 1e3
    return Terms(queue, allowed, None if processor is None else find_processor(scheduler, processor))


def _priority(name: str, priority: float) -> float:
    if not _is_number(priority):
        raise SettingError(f"The priority of {name!r} is a number, higher first, not {priority!r}.")
    return float(priority)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
