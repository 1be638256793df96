"""Profiles kept in the cache, so that compiling the same model again need not measure every unit."""

import hashlib
import json
import platform
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.profiling.bench import Bench, own_slices
from slicewright.pipeline.profiling.statistics import repeat, typical
from slicewright.targets.cache import cache_folder, read_entry, write_entry
from slicewright.targets.clocks import find_clock
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.meters import find_meter
from slicewright.targets.processor import Processor

_STILL_TRUE = 0.05
_WORTH_KEEPING_SECONDS = 1.0


def recall(bench: Bench, processors: Sequence[Processor]) -> Profile | None:
    """Only if each processor still takes as long over the whole model: the load or the clocks may differ."""
    with suppress(SlicewrightError, OSError):
        path = _path(bench, processors)
        if (content := read_entry(path)) is None:
            return None
        profile = Profile.parse(json.loads(content), str(path))
        if all(_still_true(bench, processor, profile) for processor in bench.processors):
            return profile
    return None


def remember(bench: Bench, processors: Sequence[Processor], profile: Profile, took_seconds: float) -> None:
    if took_seconds >= _WORTH_KEEPING_SECONDS:
        with suppress(OSError):
            write_entry(_path(bench, processors), profile.to_json().encode())


def _still_true(bench: Bench, processor: Processor, profile: Profile) -> bool:
    entry = profile.processor(processor.name)
    if entry is None or not entry.levels:
        return False
    route = bench.route(processor)
    bench.lap(route)
    laps = repeat(partial(bench.lap, route), 0.2, least=2)
    now = typical([lap.slices[own_slices(route, processor)].sum() for lap in laps])
    then = sum(filter(None, entry.levels[entry.current].seconds))
    return bool(abs(now - then) <= _STILL_TRUE * then)


def _path(bench: Bench, processors: Sequence[Processor]) -> Path:
    """The variant names its code and weights by their hashes."""
    instruments = [(find_clock(processor), find_meter(processor)) for processor in processors]
    identity = (platform.node(), bench.variant.variant.model_dump_json(), list(processors), instruments)
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
    return cache_folder("profiles") / f"{digest}.v{Profile.VERSION}"
