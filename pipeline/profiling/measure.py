"""Measures a compiled model on this machine's processors. Needs no compiler."""

import platform
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.planning.profile import ProcessorProfile, Profile, Transfer
from slicewright.pipeline.profiling.by_size import measure_by_size
from slicewright.pipeline.profiling.cache import cache_profile, read_cached_profile
from slicewright.pipeline.profiling.frequencies import Measurement, build_levels, frequencies_of, nominal_mhz
from slicewright.pipeline.profiling.power import measure_idle, measure_watts
from slicewright.pipeline.profiling.summary import summarise, supported_units
from slicewright.pipeline.profiling.timer import ModelTimer
from slicewright.pipeline.profiling.transfers import measure_arrival, measure_handover, measure_transfers
from slicewright.pipeline.profiling.unit_times import UnitTimes, measure_units, retime_in_turns
from slicewright.pipeline.runtime.kinds import KINDS, memory_key
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.targets.clock_control import ClockControl
from slicewright.targets.clocks import current_mhz, find_clock
from slicewright.targets.devices import cpu_model
from slicewright.targets.meters import Meter, find_meter
from slicewright.targets.processor import Processor

_USUAL_SWITCH_SECONDS = 1e-3  # where neither the driver nor the platform file says


def profile_variant(
    variant: LoadedVariant,
    processors: Sequence[Processor],
    inputs: Mapping[str, Any] | None,
    progress: Callable[[str], None],
    set_clocks: bool = False,
    name: str = "model",
    cached: bool = True,
    watch_seconds: float = 0.0,
) -> Profile:
    """A processor that cannot be measured here is listed with no levels, and with the reason.

    Whole runs are timed for `watch_seconds`, or else briefly.
    """
    able = supported_units(variant, processors)
    unmeasurable = _why_unmeasurable(variant, processors, able, inputs)
    usable = [] if unmeasurable else [p for p in processors if p.present and any(able[p.name])]
    with closing(ModelTimer(variant, usable, able, inputs or {})) as timer:
        if usable and cached and not set_clocks and (known := read_cached_profile(timer, processors)):
            progress("The cached measurements still hold")
            return known.model_copy(update={"model": known.model.model_copy(update={"name": name})})
        began = time.perf_counter()
        profile = _Profiler(timer, progress, set_clocks, watch_seconds).profile(
            processors, unmeasurable, name
        )
        if not any(entry.is_rough() for entry in profile.processors):
            cache_profile(timer, processors, profile, time.perf_counter() - began)
    return profile


def _why_unmeasurable(
    variant: LoadedVariant,
    processors: Sequence[Processor],
    able: Mapping[str, list[bool]],
    inputs: Mapping[str, Any] | None,
) -> str | None:
    if inputs is None:
        return "no valid sample input is known (give one with `slicewright profile --sample-inputs`)"
    for index, unit in enumerate(variant.units):
        if not any(processor.present and able[processor.name][index] for processor in processors):
            return f"no processor of this machine can run {unit.name!r}"
    return None


class _Profiler:
    def __init__(
        self, timer: ModelTimer, progress: Callable[[str], None], set_clocks: bool, watch_seconds: float
    ) -> None:
        self._timer, self._progress, self._set_clocks = timer, progress, set_clocks
        self._watch_seconds = watch_seconds
        self._idle: dict[Meter, float] = {}

    def profile(self, processors: Sequence[Processor], unmeasurable: str | None, name: str) -> Profile:
        timer, transfers, times = self._timer, {}, {}
        for processor in timer.processors:
            self._progress(f"Measuring {sum(timer.able[processor.name])} units on {processor.name}")
            transfers[processor] = measure_transfers(timer, processor)
            times[processor] = measure_units(timer, processor, *transfers[processor])
        if self._watch_seconds >= 1:
            self._progress(f"Timing whole runs for {self._watch_seconds:.0f} s")
        times = retime_in_turns(timer, times, self._watch_seconds)
        entries = []
        for processor in processors:
            if processor in times:
                entries.append(self._complete(processor, times[processor], transfers))
            elif unmeasurable or not processor.fallback:
                reason = (
                    (unmeasurable or "it can run no layer") if processor.present else processor.description
                )
                entries.append(ProcessorProfile(name=processor.name, note=reason))
        declared_idle = max(processor.declared.machine_idle_watts for processor in processors)
        metered_idle = sum(self._idle.values())
        return Profile(
            model=summarise(self._timer.variant, self._timer.seen_bytes, name),
            processors=entries,
            machine=cpu_model() or platform.machine(),
            idle_watts=max(declared_idle, metered_idle),  # a meter may see only a part of the machine
            idle_source="measured" if metered_idle > declared_idle else "declared",
            call_seconds=min((one.call_seconds for one in times.values()), default=0.0),
            by_size=measure_by_size(timer, entries, self._progress),
        )

    def _complete(
        self, processor: Processor, times: UnitTimes, transfers: Mapping[Processor, tuple[Transfer, Transfer]]
    ) -> ProcessorProfile:
        """The processor's profile: `times`, with its frequencies, power and hand-over costs measured."""
        timer, able = self._timer, self._timer.able[processor.name]
        upload, download = transfers[processor]
        mhz = nominal_mhz(processor, self._mhz_under_load(processor))
        measured = [Measurement(mhz, times.seconds, self._watts(processor, times))]

        clock = find_clock(processor)
        switch = clock.switch_seconds() if clock else None
        if self._set_clocks and clock is not None:
            others, calls = self._measure_frequencies(processor, upload, download)
            measured += others
            switch = (switch or 0.0) + float(np.median(calls or [0.0]))
        if processor.declared.switch_seconds is not None:
            switch = processor.declared.switch_seconds
        levels, current = build_levels(processor, able, measured)
        if self._set_clocks and clock is None:
            self._progress(f"The clock of {processor.name} cannot be set, so it stays as it is")
            levels, current = [levels[current]], 0

        record = timer.variant.record(processor.kind)
        return ProcessorProfile(
            name=processor.name,
            levels=levels,
            current=current,
            resources=sorted(processor.resources),
            memory=str(memory_key(processor)) if KINDS[processor.kind].has_our_kernels else None,
            memory_limit=processor.declared.memory_limit,
            working_bytes=record.memory_bytes,
            weight_bytes=record.weight_bytes,
            upload=_plus_per_byte(upload, times.boundary_seconds_per_byte),
            download=_plus_per_byte(download, times.boundary_seconds_per_byte),
            slice_seconds=times.slice_seconds,
            handover=measure_handover(timer, processor),
            arrival=measure_arrival(timer, processor, transfers),
            switch_seconds=_USUAL_SWITCH_SECONDS if switch is None else switch,
            clocks=[Path(domain.name).name for domain in clock.domains] if clock else [],
            time_spread=times.spread,
        )

    def _measure_frequencies(
        self, processor: Processor, upload: Transfer, download: Transfer
    ) -> tuple[list[Measurement], list[float]]:
        """Measures at every frequency. Also times each switch but the first, which starts the guard."""
        measured, calls, frequencies = [], [], frequencies_of(processor)
        with ClockControl(measuring=True) as control:
            for mhz in frequencies:
                self._progress(f"Measuring {processor.name} at {mhz:g} MHz")
                began = time.perf_counter()
                control.set(processor, mhz)
                calls.append(time.perf_counter() - began)
                times = measure_units(self._timer, processor, upload, download)
                share = self._watch_seconds / len(frequencies)
                times = retime_in_turns(self._timer, {processor: times}, share)[processor]
                measured.append(Measurement(mhz, times.seconds, self._watts(processor, times)))
        return measured, calls[1:]

    def _watts(self, processor: Processor, times: UnitTimes) -> np.ndarray | None:
        meter = find_meter(processor)
        if meter is None:
            return None
        if meter not in self._idle:
            self._idle[meter] = measure_idle(meter)
        watts = measure_watts(self._timer, processor, meter, times.seconds)
        # Some virtual machines show counters that never move.
        return np.maximum(watts - self._idle[meter], 0.0) if watts.any() else None

    def _mhz_under_load(self, processor: Processor) -> float | None:
        """A governor lowers the clock at rest, so it is read while the model runs."""
        clock = find_clock(processor)
        if clock is None:
            return current_mhz(processor)
        if processor.threads < len(processor.cores):  # most of its cores rest even then
            return clock.ceiling_mhz()
        readings, done = [], threading.Event()

        def watch() -> None:
            while not done.wait(0.005):
                readings.append(current_mhz(processor))

        watcher = threading.Thread(target=watch, name="clock reader", daemon=True)
        watcher.start()
        try:
            while len(readings) < 5 and watcher.is_alive():
                self._timer.time_run(self._timer.route(processor))
        finally:
            done.set()
            watcher.join()
        known = [reading for reading in readings if reading]
        return float(np.median(known)) if known else None


def _plus_per_byte(transfer: Transfer, seconds_per_byte: float) -> Transfer:
    return Transfer(seconds=transfer.seconds, seconds_per_byte=transfer.seconds_per_byte + seconds_per_byte)
