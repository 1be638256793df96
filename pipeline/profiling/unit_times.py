"""Each unit's time on a processor, corrected so that the times add up to those of whole slices.

On a busy machine a long unit is interrupted in most runs and a short one in few. So the units' shares come
from each one's quickest run, and only their sum from a typical one.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from slicewright.pipeline.planning.profile import Transfer
from slicewright.pipeline.profiling.statistics import median_if_watched, quickest_and_spread, repeat, typical
from slicewright.pipeline.profiling.timer import (
    ModelTimer,
    evenly,
    long_slices,
    own_slices,
    split,
    typical_run,
)
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.targets.processor import Processor

_SECONDS = 0.4  # for each series of runs
_MOST_SESSIONS = 192  # past this, ONNX Runtime's units are timed in groups


@dataclass(frozen=True)
class UnitTimes:
    seconds: np.ndarray  # 0 where the processor does not run the unit
    slice_seconds: float
    boundary_seconds_per_byte: float  # what a slice loses at its ends, besides the copies
    call_seconds: float
    total: float  # of the processor's slices in a whole run, which the above add up to
    spread: float  # of the units' quickest runs


class _Shares(NamedTuple):
    """As in `UnitTimes`, but only the proportions of `seconds` count."""

    seconds: np.ndarray
    slice_seconds: float
    boundary_seconds_per_byte: float
    spread: float


def measure_units(timer: ModelTimer, processor: Processor, upload: Transfer, download: Transfer) -> UnitTimes:
    route = timer.route(processor)
    own = own_slices(route, processor)
    timed = _time_kernels if KINDS[processor.kind].has_our_kernels else _time_sessions
    seconds, slice_seconds, per_byte, spread = timed(timer, processor, route)
    whole = typical_run(repeat(partial(timer.time_run, route), _SECONDS, most=60))
    timer.note_sizes(route)
    total = whole.slices[own].sum()
    overhead = sum(slice_seconds + per_byte * _boundary_bytes(timer, route[index]) for index in own)
    seconds *= max(total - overhead, 0.1 * total) / seconds.sum()

    if route[0].processor is processor:  # converting an image does not follow the fitted upload cost
        fitted = timer.copy_seconds(upload, (name for name, _ in timer.variant.reads(0, route[0].end)))
        seconds[0] = max(seconds[0] + whole.hand_overs[0] - fitted, seconds[0] / 2)
    returned = timer.copy_seconds(download, timer.variant.outputs)
    return UnitTimes(seconds, slice_seconds, per_byte, max(whole.call - returned, 0.0), total, spread)


def retime_in_turns(
    timer: ModelTimer, times: Mapping[Processor, UnitTimes], watch_seconds: float
) -> dict[Processor, UnitTimes]:
    """Rescales each processor's times to whole runs taken in turns, so that drift favours none of them."""
    evened_out = sum(one.total for one in times.values()) > _SECONDS  # long runs average the drift out
    if not times or (not watch_seconds and (len(times) < 2 or evened_out)):
        return dict(times)
    routes = {processor: timer.route(processor) for processor in times}
    samples: dict[Processor, list[float]] = {processor: [] for processor in times}

    def turn() -> None:
        for processor, route in routes.items():
            _, *warm = repeat(partial(timer.time_run, route), _SECONDS / 8, least=2, most=8)
            samples[processor] += [run.slices[own_slices(route, processor)].sum() for run in warm]

    if watch_seconds:
        repeat(turn, watch_seconds, most=sys.maxsize)
    else:
        repeat(turn, _SECONDS * len(times), most=10)
    totals = {processor: median_if_watched(seconds, watch_seconds) for processor, seconds in samples.items()}
    return {
        processor: replace(one, seconds=one.seconds * totals[processor] / one.total, total=totals[processor])
        for processor, one in times.items()
    }


def _time_kernels(timer: ModelTimer, processor: Processor, route: list[LocalSlice]) -> _Shares:
    """The executor times its own units. What a call takes beyond them is the cost of a slice."""
    able = np.array(timer.able[processor.name])
    pieces = split(route, processor, evenly(np.flatnonzero(able).tolist(), 5)[1:-1])
    runs = repeat(partial(timer.time_run, pieces, processor), _SECONDS)
    beyond = [
        run.slices[index] - run.units[pieces[index].start : pieces[index].end].sum()
        for run in runs
        for index in own_slices(pieces, processor)
    ]
    quickest, spread = quickest_and_spread([run.units for run in runs])
    return _Shares(np.maximum(quickest, 1e-9) * able, max(float(typical(beyond)), 0.0), 0.0, spread)


def _time_sessions(timer: ModelTimer, processor: Processor, route: list[LocalSlice]) -> _Shares:
    """Times ONNX Runtime with a session for each unit, then for each long slice, then for the whole.

    The units' times are scaled to add up to the long slices', and those to the whole. The quickest session
    is an upper bound on the fixed cost of any session.
    """
    able = np.array(timer.able[processor.name], float)
    singles = split(route, processor, evenly(np.flatnonzero(able).tolist(), _MOST_SESSIONS))
    timer.time_run(singles)  # opens the sessions
    mine = own_slices(singles, processor)
    runs = repeat(partial(timer.time_run, singles), _SECONDS)
    quickest, spread = quickest_and_spread([run.slices[mine] for run in runs])
    timer.note_sizes(singles)
    shares = _Shares(able, min(0.8 * float(quickest.min()), 100e-6), 0.0, spread)

    def own(slices: list[LocalSlice], seconds: np.ndarray) -> dict[LocalSlice, float]:
        return {slices[index]: seconds[index] for index in own_slices(slices, processor)}

    longer = long_slices(timer, processor)
    in_long_slices, whole = timer.in_turns([longer, route], _SECONDS)
    alone = {singles[index]: seconds for index, seconds in zip(mine, quickest, strict=True)}
    for pieces in alone, own(longer, in_long_slices.slices):
        shares = _remove_boundaries(timer, shares, pieces, own(route, whole.slices))
    return shares


def _remove_boundaries(
    timer: ModelTimer, shares: _Shares, pieces: Mapping[LocalSlice, float], whole: Mapping[LocalSlice, float]
) -> _Shares:
    """ONNX Runtime fuses operators and keeps its own layout within a session, but not across two.

    What the pieces took beyond the whole is charged to the bytes at their ends: it is taken out of the units'
    times and becomes a cost of cutting. Within a piece, the units keep their proportions.
    """
    sizes = {piece: _boundary_bytes(timer, piece) for piece in pieces}
    lost = sum(pieces.values()) - sum(whole.values()) - shares.slice_seconds * (len(pieces) - len(whole))
    cut_bytes = sum(sizes.values()) - sum(_boundary_bytes(timer, part) for part in whole)
    per_byte = max(lost, 0.0) / cut_bytes if cut_bytes > 0 else 0.0
    seconds = shares.seconds.copy()
    for piece, took in pieces.items():
        part = seconds[piece.start : piece.end]
        part *= max(took - shares.slice_seconds - per_byte * sizes[piece], 0.1 * took) / part.sum()
    return shares._replace(seconds=seconds, boundary_seconds_per_byte=float(per_byte))


def _boundary_bytes(timer: ModelTimer, part: LocalSlice) -> int:
    variant = timer.variant
    later = {name for name, _ in variant.reads(part.end, len(variant.units))}.union(variant.outputs)
    made = [name for unit in variant.units[part.start : part.end] for name in unit.outputs if name in later]
    return sum(map(timer.bytes_of, (*dict(variant.reads(part.start, part.end)), *made)))
