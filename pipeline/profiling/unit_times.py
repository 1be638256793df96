"""Each unit's time on a processor, corrected so that the times add up to those of whole slices.

On a busy machine a long unit is interrupted in most runs and a short one in few. So the units' shares come
from each one's quickest run, and only their sum from a typical one.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from slicewright.pipeline.planning.profile import Transfer
from slicewright.pipeline.profiling.bench import Bench, Lap, evenly, own_legs, split
from slicewright.pipeline.profiling.statistics import repeat, typical, usual
from slicewright.pipeline.runtime.route import Leg
from slicewright.targets.processor import Processor

_SECONDS = 0.4  # for each of the two series of laps
_MOST_SESSIONS = 192  # past this, ONNX Runtime's units are timed in groups


@dataclass(frozen=True)
class UnitTimes:
    seconds: np.ndarray  # 0 where the processor does not run the unit
    slice_seconds: float
    boundary_seconds_per_byte: float  # what a slice loses at its ends, besides the copies
    call_seconds: float
    total: float  # of the processor's slices in a whole run, which the above add up to


def measure_units(bench: Bench, processor: Processor, upload: Transfer, download: Transfer) -> UnitTimes:
    route = bench.route(processor)
    own = own_legs(route, processor)
    timed = _time_sessions if processor.kind == "ort" else _time_kernels
    pieces, seconds, slice_seconds = timed(bench, processor, route)
    if processor.kind == "ort":
        bench.lap(route)  # opens the sessions
    laps = repeat(partial(bench.lap, route), _SECONDS, most=60)
    whole = Lap(*(typical(series) for series in zip(*laps, strict=True)))
    total = whole.legs[own].sum()

    per_byte = 0.0
    if processor.kind == "ort":
        pieces = [pieces[index] for index in own_legs(pieces, processor)]
        quickest = min(lap.legs[own].sum() for lap in laps)
        seconds, per_byte = _remove_boundaries(
            bench, pieces, [route[i] for i in own], seconds, slice_seconds, quickest
        )
    overhead = sum(slice_seconds + per_byte * _boundary_bytes(bench, route[index]) for index in own)
    seconds *= max(total - overhead, 0.1 * total) / seconds.sum()

    if route[0].processor is processor:  # an image is converted at another rate than the line's
        fitted = _copy_seconds(bench, upload, (name for name, _ in bench.variant.reads(0, route[0].end)))
        seconds[0] = max(seconds[0] + whole.hand_overs[0] - fitted, seconds[0] / 2)
    returned = _copy_seconds(bench, download, bench.variant.outputs)
    return UnitTimes(seconds, slice_seconds, per_byte, max(whole.ends - returned, 0.0), total)


def retime_in_turns(
    bench: Bench, times: Mapping[Processor, UnitTimes], watch_seconds: float
) -> dict[Processor, UnitTimes]:
    """A machine's speed drifts, which would favour the processor that was measured at a good moment."""
    evened_out = sum(one.total for one in times.values()) > _SECONDS  # by the length of the runs
    if not times or (not watch_seconds and (len(times) < 2 or evened_out)):
        return dict(times)
    routes = {processor: bench.route(processor) for processor in times}
    samples: dict[Processor, list[float]] = {processor: [] for processor in times}

    def turn() -> None:
        for processor, route in routes.items():
            _, *warm = repeat(partial(bench.lap, route), _SECONDS / 8, least=2, most=8)
            samples[processor] += [lap.legs[own_legs(route, processor)].sum() for lap in warm]

    if watch_seconds:
        repeat(turn, watch_seconds, most=sys.maxsize)
    else:
        repeat(turn, _SECONDS * len(times), most=10)
    totals = {processor: usual(seconds, watch_seconds) for processor, seconds in samples.items()}
    return {
        processor: replace(one, seconds=one.seconds * totals[processor] / one.total, total=totals[processor])
        for processor, one in times.items()
    }


def _time_kernels(
    bench: Bench, processor: Processor, route: list[Leg]
) -> tuple[list[Leg], np.ndarray, float]:
    """The executor times its own units. What a call takes beyond them is the cost of a slice."""
    able = np.array(bench.able[processor.name])
    pieces = split(route, processor, evenly(np.flatnonzero(able).tolist(), 5)[1:-1])
    laps = repeat(partial(bench.lap, pieces, processor), _SECONDS)
    beyond = [
        lap.legs[index] - lap.units[pieces[index].start : pieces[index].end].sum()
        for lap in laps
        for index in own_legs(pieces, processor)
    ]
    seconds = np.maximum(np.min([lap.units for lap in laps], axis=0), 1e-9) * able
    return pieces, seconds, max(float(typical(beyond)), 0.0)


def _time_sessions(
    bench: Bench, processor: Processor, route: list[Leg]
) -> tuple[list[Leg], np.ndarray, float]:
    """A session for each unit. The quickest of them shows what a session costs at most."""
    units = np.flatnonzero(bench.able[processor.name]).tolist()
    pieces = split(route, processor, evenly(units, _MOST_SESSIONS))
    bench.lap(pieces)  # opens the sessions
    quickest = np.min([lap.legs for lap in repeat(partial(bench.lap, pieces), _SECONDS)], axis=0)
    bench.note_sizes(pieces)
    own = own_legs(pieces, processor)
    seconds = np.zeros(len(bench.variant.units))
    for index in own:
        piece = pieces[index]
        seconds[piece.start : piece.end] = quickest[index] / (piece.end - piece.start)
    return pieces, seconds, min(0.8 * float(quickest[own].min()), 100e-6)


def _remove_boundaries(
    bench: Bench,
    pieces: Sequence[Leg],
    whole: Sequence[Leg],
    seconds: np.ndarray,
    slice_seconds: float,
    total: float,
) -> tuple[np.ndarray, float]:
    """ONNX Runtime fuses operators and keeps its own layout within a session, but not across two.

    What the pieces took beyond the whole is put down to the bytes at their ends. It leaves the units' times
    and returns as a cost of cutting.
    """
    sizes = np.array([_boundary_bytes(bench, piece) for piece in pieces])
    lost = seconds.sum() - total - slice_seconds * (len(pieces) - len(whole))
    cut_bytes = sizes.sum() - sum(_boundary_bytes(bench, leg) for leg in whole)
    per_byte = max(lost, 0.0) / cut_bytes if cut_bytes > 0 else 0.0
    corrected = seconds.copy()
    for piece, size in zip(pieces, sizes, strict=True):
        part = corrected[piece.start : piece.end]
        part *= max(1 - (slice_seconds + per_byte * size) / part.sum(), 0.1)
    return corrected, float(per_byte)


def _boundary_bytes(bench: Bench, leg: Leg) -> int:
    variant = bench.variant
    later = {name for name, _ in variant.reads(leg.end, len(variant.units))}.union(variant.outputs)
    made = [name for unit in variant.units[leg.start : leg.end] for name in unit.outputs if name in later]
    return sum(_bytes(bench, name) for name in (*dict(variant.reads(leg.start, leg.end)), *made))


def _copy_seconds(bench: Bench, transfer: Transfer, names: Iterable[str]) -> float:
    return sum(transfer.seconds + transfer.seconds_per_byte * _bytes(bench, name) for name in names)


def _bytes(bench: Bench, name: str) -> int:
    types = bench.variant.types
    return types[name].nbytes if name in types else bench.seen_bytes.get(name, 0)
