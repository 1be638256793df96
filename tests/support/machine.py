"""A /sys tree and an NVML to test against.

The layout and units follow the kernel's admin-guide/pm/cpufreq, power/powercap, hwmon/sysfs-interface and
hwmon/ina3221 pages, and ABI/testing/sysfs-class-devfreq: kHz (Hz for devfreq), nanoseconds, microjoules,
microwatts, millivolts and milliamperes.
"""

import pynvml
import pytest

from slicewright.targets import devices, nvml, sysfs
from slicewright.targets.names import parse_cores


def write(folder, **attributes):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in attributes.items():
        (folder / name).write_text(f"{value}\n")
    return folder


class Sysfs:
    def __init__(self, root):
        self.root, self.cpus = root, root / "devices/system/cpu"

    def core(self, core, **attributes):
        return write(self.cpus / f"cpu{core}", **attributes)

    def policy(self, cores, kilohertz, listed=True, latency=50_000):
        folder = write(
            self.cpus / f"cpufreq/policy{cores[0]}",
            related_cpus=" ".join(map(str, cores)),
            cpuinfo_min_freq=min(kilohertz),
            cpuinfo_max_freq=max(kilohertz),
            cpuinfo_transition_latency=latency,
            scaling_min_freq=min(kilohertz),
            scaling_max_freq=max(kilohertz),
            scaling_cur_freq=max(kilohertz),
            scaling_governor="schedutil",
        )
        if listed:
            write(folder, scaling_available_frequencies=" ".join(map(str, kilohertz)) + " ")
        for core in cores:
            (self.core(core) / "cpufreq").symlink_to(f"../cpufreq/policy{cores[0]}")
        return folder

    def siblings(self, *groups):
        for group in groups:
            for core in parse_cores(group):
                write(self.core(core) / "topology", thread_siblings_list=group)

    def devfreq(self, name, hertz, compatible):
        device = write(self.root / "devices/platform" / name / "of_node", compatible=compatible).parent
        folder = write(
            device / "devfreq" / name,
            available_frequencies=" ".join(map(str, hertz)),
            cur_freq=min(hertz),
            min_freq=min(hertz),
            max_freq=max(hertz),
            governor="simple_ondemand",
        )
        (folder / "device").symlink_to(device)
        (write(self.root / "class/devfreq") / name).symlink_to(folder)
        return folder

    def zone(self, path, name, energy_uj=0, max_energy_range_uj=262_143_328_850):
        folder = self.root / "devices/virtual/powercap" / path
        write(folder, name=name, energy_uj=energy_uj, max_energy_range_uj=max_energy_range_uj)
        (write(self.root / "class/powercap") / folder.name).symlink_to(folder)
        return folder

    def chip(self, number, address, **attributes):
        folder = write(self.root / f"devices/platform/{address}/hwmon/hwmon{number}", **attributes)
        (write(self.root / "class/hwmon") / folder.name).symlink_to(folder)
        return folder


def limits(policy):
    return tuple(int((policy / name).read_text()) for name in ("scaling_min_freq", "scaling_max_freq"))


@pytest.fixture(name="tree")
def tree_fixture(tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "SYSFS", tmp_path / "sys")
    return Sysfs(tmp_path / "sys")


class Gpu:
    """The state behind the stand-ins for pynvml's functions. None is a query that it does not support."""

    address = "0000:41:00.0"
    millijoules, milliwatts, mhz, locked, may_lock = 5_000, 80_000, 1410, None, True


@pytest.fixture(name="gpu")
def gpu_fixture(monkeypatch):
    gpu = Gpu()

    def answer(value):
        if value is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return value

    def lock(device, *clocks):
        if not device.may_lock:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        device.locked = clocks or None

    functions = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": lambda address: answer(gpu if address == gpu.address else None),
        "nvmlDeviceGetClockInfo": lambda device, kind: {pynvml.NVML_CLOCK_GRAPHICS: device.mhz}[kind],
        "nvmlDeviceGetMaxClockInfo": lambda device, kind: {pynvml.NVML_CLOCK_GRAPHICS: 1410}[kind],
        "nvmlDeviceGetSupportedMemoryClocks": lambda device: [5001, 405],
        "nvmlDeviceGetSupportedGraphicsClocks": lambda device, memory: {5001: [1410, 900, 300]}[memory],
        "nvmlDeviceGetTotalEnergyConsumption": lambda device: answer(device.millijoules),
        "nvmlDeviceGetPowerUsage": lambda device: answer(device.milliwatts),
        "nvmlDeviceSetGpuLockedClocks": lock,
        "nvmlDeviceResetGpuLockedClocks": lock,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)  # fails if pynvml has no such function
    monkeypatch.setattr(
        devices, "cuda_devices", lambda: (devices.CudaDevice("Mock", "sm_86", 1 << 30, gpu.address),)
    )
    nvml.handle.cache_clear()
    yield gpu
    nvml.handle.cache_clear()
