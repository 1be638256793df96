"""A processor: something that runs work by itself."""

from dataclasses import dataclass
from typing import Literal

from slicewright.targets import sysfs
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.cpu_quota import thread_count

Kind = Literal["cpu", "gpu", "opencl", "ort"]


@dataclass(frozen=True)
class Declared:
    """What a platform file says of a processor's memory, clocks and power."""

    memory_limit: int | None = None  # bytes
    frequencies_mhz: tuple[float, ...] = ()  # rising
    watts: tuple[float, ...] = ()  # above idle, while it runs: one a frequency, or one for any
    current_mhz: float | None = None  # for a clock that cannot be read
    switch_seconds: float | None = None  # a change of frequency
    meter: str | None = None  # a hwmon channel
    machine_idle_watts: float = 0.0  # the whole machine at rest, this processor included


@dataclass(frozen=True)
class Processor:
    name: str  # the canonical target name: "cpu", "cpu@0", "gpu", "ort:CUDAExecutionProvider"
    kind: Kind
    present: bool = True  # whether this machine can run and measure it
    cores: tuple[int, ...] = ()  # the CPU cores that it occupies ("cpu", and a provider on the CPU)
    cpu: CpuSpec | None = None
    device: int = 0  # the index of a "gpu" or "opencl" device
    arch: str | None = None  # of a "gpu": "sm_90"
    provider: str | None = None  # of "ort"
    description: str = ""  # the hardware's own name or, if it is not present, the reason
    fallback: bool = False  # not asked for: it only gets the units that no other processor supports
    declared: Declared = Declared()
    options: tuple[tuple[str, str], ...] = ()  # the provider's
    plugin: str | None = None  # the provider's library, if a platform file names it

    @property
    def threads(self) -> int:
        """One a core, or fewer under a CPU quota. If there are fewer, they must not be pinned to cores."""
        return thread_count(len(self.cores)) if self.present else len(self.cores)

    @property
    def resources(self) -> frozenset[str]:
        """The hardware that it occupies. Processors with a resource in common never run at once."""
        if self.cores:
            cores = (sysfs.physical_core(core, sysfs.SYSFS) if self.present else core for core in self.cores)
            return frozenset(f"core {core}" for core in cores)
        if self.provider in ("CUDAExecutionProvider", "TensorrtExecutionProvider"):
            return frozenset({"gpu"})
        return frozenset({self.name})
