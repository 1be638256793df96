"""A clock domain is hardware that has one frequency at a time: a cpufreq policy's cores, or a GPU."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from slicewright.targets import nvml
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.sysfs import read_number, read_text

Limits = tuple[int, ...]  # the minimum and the maximum, in the units of their files; empty for NVML

_UNKNOWN_LATENCY = 2**32 - 1  # CPUFREQ_ETERNAL, as sysfs prints it
_SETTLE_SECONDS = 0.05  # cpufreq applies a new limit from a work queue, after the write has returned
_SELF_GOVERNING_DRIVERS = ("intel_pstate", "amd-pstate-epp")  # their `powersave` follows the load


@dataclass(frozen=True)
class ClockDomain(ABC):
    source: ClassVar[str]

    name: str  # a folder in sysfs, or a PCI address

    @abstractmethod
    def current_mhz(self) -> float | None: ...

    @abstractmethod
    def ceiling_mhz(self) -> float | None: ...

    @abstractmethod
    def listed_mhz(self) -> list[float]:
        """Empty if the driver takes any frequency within `range_mhz`."""

    def range_mhz(self) -> tuple[float, float]:
        """The hardware's lowest and highest frequency; zeros if unknown."""
        listed = self.listed_mhz()
        return min(listed, default=0.0), max(listed, default=0.0)

    def switch_seconds(self) -> float | None:
        return None

    @abstractmethod
    def pin(self, mhz: float) -> None: ...

    def limits(self) -> Limits:
        """The limits that hold now, whoever asked for them."""
        return ()

    def requested_limits(self, limits: Limits) -> Limits:
        """What `restore` should be given, from a reading of `limits`. Finding out may change them."""
        return limits

    @abstractmethod
    def restore(self, limits: Limits) -> None: ...


class _SysfsDomain(ClockDomain):
    """Pinning narrows its two limits, and leaves the governor alone."""

    per_mhz: ClassVar[float]
    current_file: ClassVar[str]
    table_file: ClassVar[str]
    limit_files: ClassVar[tuple[str, str]]

    def current_mhz(self) -> float | None:
        return self._mhz(self.current_file)

    def listed_mhz(self) -> list[float]:
        return [int(word) / self.per_mhz for word in (self._text(self.table_file) or "").split()]

    def pin(self, mhz: float) -> None:
        self._set_limits(round(mhz * self.per_mhz), round(mhz * self.per_mhz))

    def limits(self) -> Limits:
        return tuple(read_number(Path(self.name, file)) or 0 for file in self.limit_files)

    def requested_limits(self, limits: Limits) -> Limits:
        """A read gives the tightest of all requests, such as a thermal cap, but a write sets the user's.

        Writing back what was read would make a passing cap last. So the user's request is lifted: a limit
        that then moves was the user's, and one that stays is someone else's.
        """
        widest = tuple(round(mhz * self.per_mhz) for mhz in self.range_mhz())
        if not all(widest) or limits == widest:
            return limits
        self._set_limits(*widest)
        until = time.monotonic() + _SETTLE_SECONDS
        while (now := self.limits()) != widest and time.monotonic() < until:
            time.sleep(0.002)
        return limits[0] if now[0] < limits[0] else widest[0], limits[1] if now[1] > limits[1] else widest[1]

    def restore(self, limits: Limits) -> None:
        self._set_limits(*limits)

    def _set_limits(self, low: int, high: int) -> None:
        """In the order that never puts the minimum above the maximum, which older kernels refuse."""
        writes = list(zip(self.limit_files, (low, high), strict=True))
        if low > (read_number(Path(self.name, self.limit_files[1])) or 0):
            writes.reverse()
        try:
            for file, value in writes:
                Path(self.name, file).write_text(f"{value}\n")
        except OSError as error:
            raise SlicewrightError(
                f"Cannot set the clock in {self.name}: {error.strerror}. That needs write access to its "
                f"{' and '.join(self.limit_files)}. Get it, or leave out --set-clocks."
            ) from None

    def _text(self, file: str) -> str | None:
        return read_text(Path(self.name, file))

    def _mhz(self, file: str) -> float | None:
        return (read_number(Path(self.name, file)) or 0) / self.per_mhz or None


class CpufreqPolicy(_SysfsDomain):
    source = "cpufreq"
    per_mhz = 1e3
    current_file = "scaling_cur_freq"
    table_file = "scaling_available_frequencies"
    limit_files = ("scaling_min_freq", "scaling_max_freq")

    def ceiling_mhz(self) -> float | None:
        governor = self._text("scaling_governor")
        if governor == "userspace":
            return self._mhz("scaling_setspeed")
        if governor == "powersave" and self._text("scaling_driver") not in _SELF_GOVERNING_DRIVERS:
            return self._mhz("scaling_min_freq")
        return self._mhz("scaling_max_freq")

    def range_mhz(self) -> tuple[float, float]:
        return self._mhz("cpuinfo_min_freq") or 0.0, self._mhz("cpuinfo_max_freq") or 0.0

    def switch_seconds(self) -> float | None:
        nanoseconds = read_number(Path(self.name, "cpuinfo_transition_latency"))
        return nanoseconds / 1e9 if nanoseconds is not None and 0 <= nanoseconds < _UNKNOWN_LATENCY else None


class DevfreqDevice(_SysfsDomain):
    source = "devfreq"
    per_mhz = 1e6
    current_file = "cur_freq"
    table_file = "available_frequencies"
    limit_files = ("min_freq", "max_freq")

    def ceiling_mhz(self) -> float | None:
        if self._text("governor") in ("userspace", "powersave"):
            return self.current_mhz()
        return self._mhz("max_freq") or self.range_mhz()[1] or None  # older kernels show no limit as 0


class NvmlDevice(ClockDomain):
    source = "NVML"

    def current_mhz(self) -> float | None:
        return self._graphics_mhz("nvmlDeviceGetClockInfo")

    def ceiling_mhz(self) -> float | None:
        return self._graphics_mhz("nvmlDeviceGetMaxClockInfo")

    def listed_mhz(self) -> list[float]:
        device = nvml.handle(self.name)
        memory = nvml.query("nvmlDeviceGetSupportedMemoryClocks", device)
        clocks = nvml.query("nvmlDeviceGetSupportedGraphicsClocks", device, max(memory)) if memory else None
        return list(map(float, clocks or ()))

    def pin(self, mhz: float) -> None:
        library = nvml.library()
        try:
            library.nvmlDeviceSetGpuLockedClocks(nvml.handle(self.name), round(mhz), round(mhz))
        except library.NVMLError as error:
            raise SlicewrightError(
                f"Cannot set the GPU's clock: {error}. That needs root. Get it, or leave out --set-clocks."
            ) from None

    def restore(self, limits: Limits) -> None:
        """NVML cannot tell whether a clock was locked before, so this unlocks it."""
        nvml.library().nvmlDeviceResetGpuLockedClocks(nvml.handle(self.name))

    def _graphics_mhz(self, function: str) -> float | None:
        clock = nvml.library().NVML_CLOCK_GRAPHICS
        return float(nvml.query(function, nvml.handle(self.name), clock) or 0) or None


BY_SOURCE: dict[str, type[ClockDomain]] = {
    kind.source: kind for kind in (CpufreqPolicy, DevfreqDevice, NvmlDevice)
}
