"""What can be measured on each processor, as `slicewright targets` reports it."""

from dataclasses import dataclass

from slicewright.targets.clocks import current_mhz, find_clock
from slicewright.targets.meters import find_meter, rapl_zones
from slicewright.targets.processor import Processor


@dataclass(frozen=True)
class Survey:
    """The fields of `targets --json`, which are public."""

    name: str
    kind: str
    present: bool
    description: str
    cores: list[int]
    architecture: str | None
    memory_limit: int | None
    current_mhz: float | None
    frequencies_mhz: list[float]
    clock: str | None  # "cpufreq", "devfreq", "NVML" or "declared"
    power: str | None  # "measured" or "declared"
    meter: str | None
    hint: str | None


def survey(processor: Processor) -> Survey:
    clock, meter, declared = find_clock(processor), find_meter(processor), processor.declared
    declares_clock = declared.frequencies_mhz or declared.current_mhz
    locked = meter is None and processor.present and processor.cores and rapl_zones()
    return Survey(
        name=processor.name,
        kind=processor.kind,
        present=processor.present,
        description=processor.description,
        cores=list(processor.cores),
        architecture=processor.cpu.isa.name if processor.cpu else processor.arch,
        memory_limit=declared.memory_limit,
        current_mhz=current_mhz(processor),
        frequencies_mhz=list(declared.frequencies_mhz) or (clock.frequencies_mhz() if clock else []),
        clock=clock.source if clock else "declared" if declares_clock else None,
        power="measured" if meter else "declared" if declared.watts else None,
        meter=meter.name if meter else None,
        hint=f"RAPL is here, but this user may not read {locked[0] / 'energy_uj'}." if locked else None,
    )
