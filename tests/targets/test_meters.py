import threading
import time

import pytest
from support.machine import gpu_fixture, tree_fixture, write  # noqa: F401

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.meters import Meter, find_meter, hwmon_meters
from slicewright.targets.processor import Declared, Processor
from slicewright.targets.resolve import resolve_targets
from slicewright.targets.survey import survey


def cpu(meter=None):
    return Processor("cpu", "cpu", cores=(0,), declared=Declared(meter=meter))


def test_rapl_counts_each_joule_once_and_wraps_round(tree):
    package = tree.zone("intel-rapl/intel-rapl:0", "package-0", 9_000_000, max_energy_range_uj=10_000_000)
    memory = tree.zone("intel-rapl/intel-rapl:0/intel-rapl:0:1", "dram")
    repeats = [
        tree.zone("intel-rapl/intel-rapl:0/intel-rapl:0:0", "core"),
        tree.zone("intel-rapl/intel-rapl:1", "psys"),
        tree.zone("intel-rapl-mmio/intel-rapl-mmio:0", "package-0"),
    ]
    with find_meter(cpu()).started() as joules:
        for zone in repeats:
            write(zone, energy_uj=7_000_000)
        write(package, energy_uj=9_500_000)
        write(memory, energy_uj=250_000)
        assert joules() == pytest.approx(0.75)
        write(package, energy_uj=1_000_000)
        assert joules() == pytest.approx(2.25)
        write(package, energy_uj="")  # a failed reading loses nothing
        assert joules() == pytest.approx(2.25)
        write(package, energy_uj=500_000)
        assert joules() == pytest.approx(11.75)


def test_rapl_that_cannot_be_read_is_no_meter(tree):
    (tree.zone("intel-rapl/intel-rapl:0", "package-0") / "energy_uj").unlink()
    assert find_meter(cpu()) is None
    assert "may not read" in survey(cpu()).hint


def test_hwmon_channels(tree):
    tree.chip(0, "thermal", name="cpu_thermal", temp1_input=41_000)
    rails = {
        "in1_label": "VDD_IN",
        "in1_input": 5000,
        "curr1_input": 1200,
        "in4_input": 900,
        "curr4_input": 9,
    }
    tree.chip(1, "1-0040", name="ina3221", update_interval=140, **rails)
    tree.chip(3, "1-0041", name="ina226", power1_input=2_500_000, in1_input=1, curr1_input=1)
    tree.chip(2, "1-0044", name="ina226", power1_average=750_000)
    counter = tree.chip(4, "soc", name="soc", energy1_input=10**12, energy1_label="Big cores", power1_input=1)
    meters = {meter.name: meter for meter in hwmon_meters()}
    watts = {name: meter.gauge() for name, meter in meters.items() if meter.gauge}
    assert watts == pytest.approx({"ina3221/VDD_IN": 6.0, "ina226/power1": 2.5, "ina226/power1#2": 0.75})
    assert meters["ina3221/VDD_IN"].interval == pytest.approx(0.14)

    assert find_meter(cpu()) is None
    assert find_meter(cpu("vdd_in")) == find_meter(cpu("ina3221")) == meters["ina3221/VDD_IN"]
    with find_meter(cpu("soc/big cores")).started() as joules:
        write(counter, energy1_input=10**12 + 3_000_000)
        assert joules() == pytest.approx(3)
    with pytest.raises(SlicewrightError, match=r"several.*ina226/power1#2"):
        find_meter(cpu("ina226"))
    with pytest.raises(SlicewrightError, match=r"no hwmon channel.*VDD_IN"):
        find_meter(cpu("VDD_GPU"))


def test_a_gauge_is_integrated_over_time(monkeypatch):
    now, readings, done = [0.0], [2.0, 4.0, None, 1.0], threading.Event()

    def read():
        """Each reading comes a second after the last."""
        if not readings:
            return done.set()
        now[0] += len(readings) < 4
        return readings.pop(0)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    with Meter("gauge", 0.1, gauge=read).started() as joules:
        assert done.wait(600)
        now[0] += 0.5
        assert joules() == 2 + 4 + 4 + 0.5


def test_nvml_gives_energy_or_else_power(gpu):
    (processor,) = resolve_targets("gpu")
    with find_meter(processor).started() as joules:
        gpu.millijoules += 1500
        assert joules() == pytest.approx(1.5)
    gpu.millijoules = None
    assert find_meter(processor).gauge() == 80
    gpu.milliwatts = None
    assert find_meter(processor) is None
