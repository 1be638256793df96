"""Profiles kept in the cache, so that compiling the same model again need not measure every unit."""

import hashlib
import json
import platform
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.profiling.statistics import repeat, typical
from slicewright.pipeline.profiling.timer import ModelTimer, own_slices
from slicewright.targets.cache import cache_folder, read_entry, write_entry
from slicewright.targets.clocks import find_clock
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.meters import find_meter
from slicewright.targets.processor import Processor

_ALLOWED_DRIFT = 0.05  # of the cached time
_WORTH_KEEPING_SECONDS = 1.0


def read_cached_profile(timer: ModelTimer, processors: Sequence[Processor]) -> Profile | None:
    """None unless each processor still takes as long over the whole model: load or clocks may differ now."""
    with suppress(SlicewrightError, OSError):
        path = _path(timer, processors)
        if (content := read_entry(path)) is None:
            return None
        profile = Profile.parse(json.loads(content), str(path))
        if all(_times_still_hold(timer, processor, profile) for processor in timer.processors):
            return profile
    return None


def cache_profile(
    timer: ModelTimer, processors: Sequence[Processor], profile: Profile, took_seconds: float
) -> None:
    if took_seconds >= _WORTH_KEEPING_SECONDS:
        with suppress(OSError):
            write_entry(_path(timer, processors), profile.to_json().encode())


def _times_still_hold(timer: ModelTimer, processor: Processor, profile: Profile) -> bool:
    entry = profile.processor(processor.name)
    if entry is None or not entry.levels:
        return False
    route = timer.route(processor)
    timer.time_run(route)
    runs = repeat(partial(timer.time_run, route), 0.2, least=2)
    now = typical([run.slices[own_slices(route, processor)].sum() for run in runs])
    then = sum(filter(None, entry.levels[entry.current].seconds))
    return bool(abs(now - then) <= _ALLOWED_DRIFT * then)


def _path(timer: ModelTimer, processors: Sequence[Processor]) -> Path:
    """The variant's record has the hashes of its code and weights, so changing either changes the key."""
    instruments = [(find_clock(processor), find_meter(processor)) for processor in processors]
    identity = (platform.node(), timer.variant.variant.model_dump_json(), list(processors), instruments)
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
    return cache_folder("profiles") / f"{digest}.v{Profile.VERSION}"
