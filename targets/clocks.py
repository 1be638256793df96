"""Processors' clocks, through cpufreq and NVML. Only `clock_control.ClockControl` may set them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from slicewright.targets import nvml, sysfs
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor
from slicewright.targets.sysfs import core_folder, read_number, read_text

_STEPS = 8  # offered by a driver that takes any frequency within a range
_UNKNOWN_LATENCY = 2**32 - 1  # CPUFREQ_ETERNAL, as sysfs prints it


class Clock(Protocol):
    @property
    def source(self) -> str: ...

    def current_mhz(self) -> float | None: ...

    def frequencies_mhz(self) -> list[float]:
        """What it can be set to, rising."""

    def switch_seconds(self) -> float | None: ...

    def set(self, mhz: float) -> None: ...

    def saved_state(self) -> dict[str, Any]:
        """What `restore` needs, as JSON values, by the name of each thing that `set` changes."""


@dataclass(frozen=True)
class CpuClock:
    """The cpufreq policies of some cores. Setting narrows their limits and leaves the governor alone."""

    policies: tuple[Path, ...]
    source: str = "cpufreq"

    def current_mhz(self) -> float | None:
        readings = [read_number(policy / "scaling_cur_freq") for policy in self.policies]
        known = [kilohertz for kilohertz in readings if kilohertz]
        return sum(known) / len(known) / 1e3 if known else None

    def frequencies_mhz(self) -> list[float]:
        """Those that all the policies have, so none for cores of unlike clusters."""
        offered = [_policy_frequencies(policy) for policy in self.policies]
        return [kilohertz / 1e3 for kilohertz in sorted(set.intersection(*offered))]

    def switch_seconds(self) -> float | None:
        readings = [read_number(policy / "cpuinfo_transition_latency") for policy in self.policies]
        known = [ns for ns in readings if ns is not None and 0 <= ns < _UNKNOWN_LATENCY]
        return max(known) / 1e9 if known else None

    def set(self, mhz: float) -> None:
        for policy in self.policies:
            try:
                _set_limits(policy, round(mhz * 1e3), round(mhz * 1e3))
            except OSError as error:
                raise SlicewrightError(
                    f"Cannot set the clock in {policy}: {error.strerror}. That needs write access to its "
                    "scaling_min_freq and scaling_max_freq. Get it, or leave out --set-clocks."
                ) from None

    def saved_state(self) -> dict[str, Any]:
        names = ("scaling_min_freq", "scaling_max_freq")
        return {str(policy): [read_number(policy / name) for name in names] for policy in self.policies}


@dataclass(frozen=True)
class GpuClock:
    address: str
    source: str = "NVML"

    def current_mhz(self) -> float | None:
        clock = nvml.library().NVML_CLOCK_GRAPHICS
        return float(nvml.query("nvmlDeviceGetClockInfo", nvml.handle(self.address), clock) or 0) or None

    def frequencies_mhz(self) -> list[float]:
        device = nvml.handle(self.address)
        memory = nvml.query("nvmlDeviceGetSupportedMemoryClocks", device)
        clocks = nvml.query("nvmlDeviceGetSupportedGraphicsClocks", device, max(memory)) if memory else None
        return sorted(map(float, clocks or ()))

    def switch_seconds(self) -> float | None:
        return None

    def set(self, mhz: float) -> None:
        library = nvml.library()
        try:
            library.nvmlDeviceSetGpuLockedClocks(nvml.handle(self.address), round(mhz), round(mhz))
        except library.NVMLError as error:
            raise SlicewrightError(
                f"Cannot set the GPU's clock: {error}. That needs root. Get it, or leave out --set-clocks."
            ) from None

    def saved_state(self) -> dict[str, Any]:
        return {self.address: None}  # NVML cannot tell whether a clock was locked, so restoring unlocks


def find_clock(processor: Processor) -> Clock | None:
    if not processor.present:
        return None
    if processor.cores:
        return _cpu_clock(processor.cores, sysfs.SYSFS)
    address = nvml.bus_id(processor)
    return GpuClock(address) if address and nvml.handle(address) is not None else None


def current_mhz(processor: Processor) -> float | None:
    """Read now; or else as the platform file declares it; or else None."""
    clock = find_clock(processor)
    return (clock and clock.current_mhz()) or processor.declared.current_mhz


def restore(name: str, state: Any) -> None:
    """Undo `Clock.set`, given an item of `Clock.saved_state`."""
    if state is None:
        nvml.library().nvmlDeviceResetGpuLockedClocks(nvml.handle(name))
    else:
        _set_limits(Path(name), *state)


def spread(frequencies: Sequence[float], count: int = _STEPS) -> list[float]:
    """At most `count` of them, evenly spaced, with the lowest and the highest."""
    positions = np.linspace(0, len(frequencies) - 1, min(count, len(frequencies))).round()
    return [frequencies[int(position)] for position in positions]


@lru_cache(maxsize=256)
def _cpu_clock(cores: tuple[int, ...], root: Path) -> CpuClock | None:
    links = [core_folder(core, root) / "cpufreq" for core in cores]
    policies = tuple(dict.fromkeys(link.resolve() for link in links if link.is_dir()))
    return CpuClock(policies) if policies else None


def _policy_frequencies(policy: Path) -> set[int]:
    if listed := read_text(policy / "scaling_available_frequencies"):
        return {int(word) for word in listed.split()}
    low, high = read_number(policy / "cpuinfo_min_freq"), read_number(policy / "cpuinfo_max_freq")
    return {round(kilohertz) for kilohertz in np.linspace(low, high, _STEPS)} if low and high else set()


def _set_limits(policy: Path, low: int, high: int) -> None:
    """In the order that never puts the minimum above the maximum, which older kernels refuse."""
    writes = [("scaling_min_freq", low), ("scaling_max_freq", high)]
    if low > (read_number(policy / "scaling_max_freq") or 0):
        writes.reverse()
    for name, kilohertz in writes:
        (policy / name).write_text(f"{kilohertz}\n")
