"""Power meters: RAPL, hwmon and NVML. Each is read as joules since it was started."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from slicewright.targets import nvml, sysfs
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor
from slicewright.targets.sysfs import read_number, read_text

Reading = Callable[[], float | None]  # None: this reading failed

_RAPL_INTERVAL = 0.001
_USUAL_INTERVAL = 0.1
_SAMPLE_SECONDS = 0.01


class Counter:
    """Energy that only grows, from a register that wraps round. It must be read at least once a wrap."""

    def __init__(self, read: Reading, wraps_at: float | None = None) -> None:
        self._read, self._wraps_at = read, wraps_at
        self._last, self._total = read(), 0.0

    def joules(self) -> float:
        now = self._read()
        if now is not None:
            if self._last is not None:
                # If the range is unknown, a lower reading is taken as a reset, and energy before it is lost.
                self._total += now - self._last if now >= self._last else self._wrapped(self._last, now)
            self._last = now
        return self._total

    def _wrapped(self, last: float, now: float) -> float:
        return now if self._wraps_at is None else self._wraps_at - last + now


@dataclass(frozen=True)
class Meter:
    name: str
    interval: float  # seconds between updates
    counters: tuple[tuple[Reading, float | None], ...] = field(default=(), compare=False)  # with their ranges
    gauge: Reading | None = field(default=None, compare=False)  # watts, where there is no counter

    @contextmanager
    def started(self) -> Iterator[Callable[[], float]]:
        if self.gauge is None:
            counters = [Counter(*counter) for counter in self.counters]
            yield lambda: sum(counter.joules() for counter in counters)
            return
        integral = _Integral(self.gauge)
        try:
            yield integral.joules
        finally:
            integral.stop()


class _Integral:
    """Sums power into energy from a thread. Readings taken between runs would see the processor at rest."""

    def __init__(self, read: Reading) -> None:
        self._read = read
        self._state = (0.0, time.perf_counter(), read() or 0.0)  # joules until a moment, and watts since
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="power meter", daemon=True)
        self._thread.start()

    def joules(self) -> float:
        total, since, watts = self._state
        return total + watts * (time.perf_counter() - since)

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._stopped.wait(_SAMPLE_SECONDS):
            if (reading := self._read()) is not None:
                (total, since, watts), now = self._state, time.perf_counter()
                self._state = (total + watts * (now - since), now, reading)


def find_meter(processor: Processor) -> Meter | None:
    """A hwmon channel is used only if it is declared, since nothing else tells what it feeds."""
    if not processor.present:
        return None
    if processor.declared.meter:
        return _named_hwmon(processor.declared.meter, processor.name)
    if address := nvml.bus_id(processor):
        return _nvml_meter(address)
    return rapl_meter() if processor.cores else None


def rapl_zones() -> list[Path]:
    """Packages and their memory. Cores lie within a package, `psys` spans all, and MMIO zones repeat them."""
    zones = sorted((sysfs.SYSFS / "class/powercap").glob("intel-rapl:*"))
    return [zone for zone in zones if (read_text(zone / "name") or "").startswith(("package", "dram"))]


def rapl_meter() -> Meter | None:
    """None also where the counters are for root only, as most kernels have them."""
    counters = tuple(
        (partial(_scaled, zone / "energy_uj", 1e-6), _scaled(zone / "max_energy_range_uj", 1e-6))
        for zone in rapl_zones()
    )
    readable = counters and all(read() is not None for read, _ in counters)
    return Meter("RAPL", _RAPL_INTERVAL, counters) if readable else None


def hwmon_meters() -> list[Meter]:
    """Named `chip/label`, or `chip/power1` with no label. Like chips get `#2` and so on, by bus address."""
    meters: dict[str, Meter] = {}
    for chip in sorted((sysfs.SYSFS / "class/hwmon").glob("hwmon*"), key=Path.resolve):
        interval = _scaled(chip / "update_interval", 1e-3) or _USUAL_INTERVAL
        for label, is_energy, read in _channels(chip):
            name = first = f"{read_text(chip / 'name')}/{label}"
            for number in range(2, len(meters) + 2):
                name = f"{first}#{number}" if name in meters else name
            meters[name] = (
                Meter(name, interval, ((read, None),)) if is_energy else Meter(name, interval, (), read)
            )
    return list(meters.values())


def _channels(chip: Path) -> Iterator[tuple[str, bool, Reading]]:
    """A meter for each channel, from its energy if it has that, else its power, else voltage and current."""
    files = {path.name for path in chip.iterdir()}
    numbers = {int(match[1]) for name in files if (match := re.match(r"(?:energy|power|curr)(\d+)_", name))}
    for number in sorted(numbers):
        for kind, suffix in (("energy", "input"), ("power", "input"), ("power", "average")):
            path = chip / f"{kind}{number}_{suffix}"
            if read_number(path) is not None:
                label = read_text(chip / f"{kind}{number}_label") or f"{kind}{number}"
                yield label, kind == "energy", partial(_scaled, path, 1e-6)
                break
        else:
            volts, amperes = chip / f"in{number}_input", chip / f"curr{number}_input"
            # An INA3221's fourth current is a sum, and its fourth voltage a shunt's.
            is_rail = number <= 3 or read_text(chip / "name") != "ina3221"
            if is_rail and _product(volts, amperes) is not None:
                label = read_text(chip / f"in{number}_label") or f"curr{number}"
                yield label, False, partial(_product, volts, amperes)


def _named_hwmon(wanted: str, processor: str) -> Meter:
    meters = hwmon_meters()
    spelled = wanted.strip().lower()
    matching = [
        meter for meter in meters if spelled in (meter.name.lower(), *meter.name.lower().split("/", 1))
    ]
    if len(matching) != 1:
        problem = "matches several hwmon channels" if matching else "is no hwmon channel of this machine"
        choices = ", ".join(meter.name for meter in matching or meters)
        fix = f"Use one of {choices}" if choices else "It has none, so remove `meter` and give `watts`"
        raise SlicewrightError(f"The meter {wanted!r} of {processor} {problem}. {fix}.")
    return matching[0]


def _nvml_meter(address: str) -> Meter | None:
    device = nvml.handle(address)
    if device is None:
        return None

    def thousandths(function: str) -> float | None:
        value = nvml.query(function, device)
        return None if value is None else value / 1e3

    energy = partial(thousandths, "nvmlDeviceGetTotalEnergyConsumption")  # Volta and later
    power = partial(thousandths, "nvmlDeviceGetPowerUsage")
    if energy() is not None:
        return Meter(f"NVML {address}", _USUAL_INTERVAL, ((energy, None),))
    return None if power() is None else Meter(f"NVML {address}", _USUAL_INTERVAL, gauge=power)


def _scaled(path: Path, unit: float) -> float | None:
    value = read_number(path)
    return None if value is None else value * unit


def _product(millivolts: Path, milliamperes: Path) -> float | None:
    volts, amperes = _scaled(millivolts, 1e-3), _scaled(milliamperes, 1e-3)
    return None if volts is None or amperes is None else volts * amperes
