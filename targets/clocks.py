"""Processors' clocks, through cpufreq, devfreq and NVML. Only `clock_control.ClockControl` may set them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from slicewright.targets import nvml, sysfs
from slicewright.targets.clock_domains import ClockDomain, CpufreqPolicy, DevfreqDevice, NvmlDevice
from slicewright.targets.processor import Processor
from slicewright.targets.sysfs import core_folder, read_text

_STEPS = 8  # offered by a driver that takes any frequency within a range
_STEP_MHZ = 100  # such drivers round to about this
_MOST_READ = 4  # domains of one clock. A server has one a core, and reading one can sleep for 15 ms
# Named as in the device tree: 17000000.ga10b on a Jetson, fb000000.gpu or 13000000.mali on other boards.
_GPU_DEVFREQ = re.compile(r"(.*\.)?(gpu|gpu-gpc-0|mali|g[mpva]\d\db|(qcom,)?kgsl-3d0)")
_PCI_GPU = re.compile(r"nvidia|geforce|rtx|tesla|radeon|gfx\d|intel", re.IGNORECASE)

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Clock:
    """What sets a processor's speed. Other processors may have some of the same domains."""

    domains: tuple[ClockDomain, ...]

    @property
    def source(self) -> str:
        return self.domains[0].source

    def current_mhz(self) -> float | None:
        """The clock now, which a governor lowers at rest. Reading it may sleep."""
        return _mean(domain.current_mhz() for domain in spread(self.domains, _MOST_READ))

    def ceiling_mhz(self) -> float | None:
        """What the clock would rise to under load, with the limits that hold now. Reading never sleeps."""
        return _mean(domain.ceiling_mhz() for domain in spread(self.domains, _MOST_READ))

    def frequencies_mhz(self) -> list[float]:
        """What all its domains can be set to, rising."""
        ranges = [domain.range_mhz() for domain in self.domains]
        low, high = max(low for low, _ in ranges), min(high for _, high in ranges)
        if tables := [set(table) for domain in self.domains if (table := domain.listed_mhz())]:
            return sorted(mhz for mhz in set.intersection(*tables) if low <= mhz <= (high or mhz))
        if not 0 < low <= high:
            return []
        between = (np.linspace(low, high, _STEPS)[1:-1] / _STEP_MHZ).round() * _STEP_MHZ
        return sorted({low, *between.clip(low, high).tolist(), high})

    def switch_seconds(self) -> float | None:
        known = [seconds for domain in self.domains if (seconds := domain.switch_seconds()) is not None]
        return max(known, default=None)


def find_clock(processor: Processor) -> Clock | None:
    if not processor.present:
        return None
    if processor.cores:
        return _cpu_clock(processor.cores, sysfs.SYSFS)
    if address := nvml.bus_id(processor):
        # A Jetson has no NVML, or one that knows no clocks.
        if nvml.handle(address) is not None and NvmlDevice(address).current_mhz():
            return Clock((NvmlDevice(address),))
        return _built_in_gpu_clock(True, sysfs.SYSFS)
    if processor.kind == "opencl" and not _PCI_GPU.search(processor.description):
        return _built_in_gpu_clock(False, sysfs.SYSFS)
    return None


def current_mhz(processor: Processor) -> float | None:
    """Read now; or else as the platform file declares it; or else None."""
    clock = find_clock(processor)
    return (clock and clock.current_mhz()) or processor.declared.current_mhz


def spread(items: Sequence[_Item], count: int = _STEPS) -> list[_Item]:
    """At most `count` of them, evenly spaced, with the first and the last."""
    if len(items) <= count:
        return list(items)
    return [items[round(step * (len(items) - 1) / max(count - 1, 1))] for step in range(count)]


@lru_cache(maxsize=256)
def _cpu_clock(cores: tuple[int, ...], root: Path) -> Clock | None:
    links = [core_folder(core, root) / "cpufreq" for core in cores]
    policies = dict.fromkeys(str(link.resolve()) for link in links if link.is_dir())
    return Clock(tuple(map(CpufreqPolicy, policies))) if policies else None


@lru_cache(maxsize=16)
def _built_in_gpu_clock(nvidia: bool, root: Path) -> Clock | None:
    """The GPU among a board's devfreq devices, which also include its memory, NPU and video engines."""
    for link in sorted(root.glob("class/devfreq/*")):
        compatible = read_text(link / "device/of_node/compatible")
        if _GPU_DEVFREQ.fullmatch(link.name) and (not compatible or ("nvidia," in compatible) == nvidia):
            return Clock((DevfreqDevice(str(link.resolve())),))
    return None


def _mean(readings: Iterable[float | None]) -> float | None:
    known = [reading for reading in readings if reading]
    return sum(known) / len(known) if known else None
