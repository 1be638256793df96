import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.machine import gpu_fixture, limits, tree_fixture, write  # noqa: F401

from slicewright.targets.clock_control import ClockControl
from slicewright.targets.clocks import current_mhz, find_clock
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Declared, Processor
from slicewright.targets.resolve import resolve_targets

LITTLE, BIG = [408_000, 1_008_000, 1_800_000], [2_256_000, 1_008_000, 600_000]


def cpu(*cores, **declared):
    return Processor("cpu", "cpu", cores=cores, declared=Declared(**declared))


def test_reading_cpufreq(tree):
    tree.policy([0, 1], LITTLE)
    big = tree.policy([2, 3], BIG, latency=4294967295)
    assert find_clock(cpu(2, 3)).frequencies_mhz() == [600, 1008, 2256]
    assert find_clock(cpu(0, 1, 2, 3)).frequencies_mhz() == [1008]
    assert (find_clock(cpu(1)).switch_seconds(), find_clock(cpu(2)).switch_seconds()) == (50e-6, None)
    assert current_mhz(cpu(3)) == 2256
    write(big, scaling_cur_freq=600_000)
    assert current_mhz(cpu(3, current_mhz=900)) == 600
    write(big, scaling_cur_freq="<unknown>")
    assert (current_mhz(cpu(3)), current_mhz(cpu(3, current_mhz=900)), current_mhz(cpu(9))) == (
        None,
        900,
        None,
    )


def test_a_driver_that_lists_no_frequencies(tree):
    tree.policy([0], [800_000, 3_600_000], listed=False)
    assert find_clock(cpu(0)).frequencies_mhz() == list(range(800, 3601, 400))


def test_clocks_are_restored_after_an_error(tree, monkeypatch):
    little, big = tree.policy([0, 1], LITTLE), tree.policy([2], BIG)
    write(little, scaling_max_freq=1_008_000)
    plain_write = Path.write_text

    def like_an_older_kernel(path, text):
        plain_write(path, text)
        low, high = limits(path.parent)
        assert low <= high

    monkeypatch.setattr(Path, "write_text", like_an_older_kernel)
    with pytest.raises(KeyboardInterrupt), ClockControl() as control:
        for processor, mhz in ((cpu(0), 1800), (cpu(1), 408), (cpu(0), 1800), (cpu(0, 2), 1008)):
            control.set(processor, mhz)
            assert limits(little) == (mhz * 1000, mhz * 1000)
        raise KeyboardInterrupt
    assert (limits(little), limits(big)) == ((408_000, 1_008_000), (600_000, 2_256_000))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_clocks_are_restored_after_a_kill(tree, ending):
    policy = tree.policy([0], LITTLE)
    script = """if True:
        import pathlib, sys
        from slicewright.targets import clock_control, processor, sysfs
        sysfs.SYSFS = pathlib.Path(sys.argv[1])
        control = clock_control.ClockControl()
        control.set(processor.Processor("cpu", "cpu", cores=(0,)), 1008)
        print(flush=True)
        sys.stdin.read()
    """
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, tree.root], **pipes) as process:
        process.stdout.readline()
        assert limits(policy) == (1_008_000, 1_008_000)
        process.send_signal(ending)
        assert process.stderr.read() == b""  # ends when the guard, which shares it, has gone too
    assert limits(policy) == (408_000, 1_800_000)


def test_clocks_that_cannot_be_set(tree, monkeypatch):
    tree.policy([0], LITTLE)

    def refuse(path, text):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "write_text", refuse)
    with pytest.raises(SlicewrightError, match=r"Permission denied.*--set-clocks"), ClockControl() as control:
        control.set(cpu(0), 408)
    with pytest.raises(SlicewrightError, match="neither cpufreq nor NVML"), ClockControl() as control:
        control.set(cpu(5, current_mhz=900), 900)
        control.set(cpu(5, current_mhz=900), 408)


def test_a_gpu_clock(gpu):
    (processor,) = resolve_targets("gpu")
    assert (current_mhz(processor), find_clock(processor).frequencies_mhz()) == (1410, [300, 900, 1410])
    with ClockControl() as control:
        control.set(processor, 900)
        assert gpu.locked == (900, 900)
    assert gpu.locked is None
    gpu.may_lock = False
    with pytest.raises(SlicewrightError, match="needs root"), ClockControl() as control:
        control.set(processor, 900)


def test_cores_with_different_top_clocks_have_the_range_below_in_common(tree):
    for core, top in enumerate([4_700_000, 5_000_000, 4_700_000]):
        tree.policy([core], [800_000, top], listed=False)
    assert find_clock(cpu(0, 1, 2)).frequencies_mhz() == [800, 1400, 1900, 2500, 3000, 3600, 4100, 4700]
    tree.policy([3], LITTLE)
    assert find_clock(cpu(0, 3)).frequencies_mhz() == [1008, 1800]


@pytest.mark.parametrize(
    ("governor", "driver", "ceiling"),
    [
        ("schedutil", "cpufreq-dt", 1800),
        ("powersave", "intel_pstate", 1800),
        ("powersave", "intel_cpufreq", 408),
        ("userspace", "cpufreq-dt", 1008),
    ],
)
def test_the_ceiling_follows_the_governor(tree, governor, driver, ceiling):
    policy = tree.policy([0], LITTLE)
    write(policy, scaling_governor=governor, scaling_driver=driver, scaling_setspeed=1_008_000)
    write(policy, scaling_cur_freq=408_000)
    assert find_clock(cpu(0)).ceiling_mhz() == ceiling


def test_smt_siblings_are_one_core(tree):
    tree.siblings("0,4", "1,5", "2-3")
    assert cpu(0).resources == cpu(4).resources == cpu(0, 4).resources != cpu(1).resources
    assert cpu(*range(6)).resources == {"core 0", "core 1", "core 2"}
    assert Processor("cpu", "cpu", present=False, cores=(0, 4)).resources == {"core 0", "core 4"}


def test_processors_of_one_policy_get_the_higher_frequency(tree):
    policy = tree.policy([0, 1], LITTLE)
    first, second = (Processor(f"cpu@{core}", "cpu", cores=(core,)) for core in (0, 1))
    with ClockControl() as control:
        control.set(first, 1800)
        control.set(second, 408)
        assert limits(policy) == (1_800_000, 1_800_000)
        control.set(cpu(0, 1), 1008)  # neither of the others can be running now
        assert limits(policy) == (1_008_000, 1_008_000)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_last_of_two_users_restores_the_clock(tree, order):
    policy = tree.policy([0], LITTLE)
    controls = [ClockControl(), ClockControl()]
    for turn, mhz in ((0, 408), (1, 1008), (0, 408)):
        controls[turn].set(cpu(0), mhz)
        assert limits(policy) == (mhz * 1000, mhz * 1000)
    controls[order[0]].close()
    assert limits(policy) == (408_000, 408_000)
    controls[order[1]].close()
    assert limits(policy) == (408_000, 1_800_000)


@pytest.mark.parametrize(
    ("users", "thermal", "afterwards"),
    [(1_800_000, 1_008_000, 1_800_000), (1_008_000, 1_800_000, 1_008_000), (408_000, 1_008_000, 408_000)],
)
def test_a_thermal_cap_does_not_become_the_users(tree, monkeypatch, users, thermal, afterwards):
    policy = write(tree.policy([0], LITTLE), scaling_max_freq=min(users, thermal))
    requests, plain_write = [users], Path.write_text

    def like_the_kernel(path, text):
        if path.name == "scaling_max_freq":
            requests.append(int(text))
            text = str(min(requests[-1], thermal))
        plain_write(path, text)

    monkeypatch.setattr(Path, "write_text", like_the_kernel)
    with ClockControl() as control:
        control.set(cpu(0), 1008)
    assert (limits(policy)[0], requests[-1]) == (408_000, afterwards)


FORKING = """if True:
    import ctypes, os, pathlib, signal, sys, warnings
    from slicewright.targets import clock_control, processor, sysfs
    sysfs.SYSFS = pathlib.Path(sys.argv[1])
    cpu = processor.Processor("cpu", "cpu", cores=(0,))
    control = clock_control.ClockControl()
    control.set(cpu, 1008)
    if os.fork() == 0:
        with warnings.catch_warnings(record=True) as caught:
            control.set(cpu, 408)
        control.close()
        print(caught[0].message, flush=True)
        os._exit(0)
    os.wait()
    print(next(sysfs.SYSFS.rglob("scaling_max_freq")).read_text(), end="", flush=True)
    if ctypes.PyDLL(None).fork() == 0:  # as native code does it, unknown to Python
        os.close(2)
        sys.stdin.read()
        os._exit(0)
    control.close() if sys.argv[2] == "close" else os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_forked_children_neither_change_the_clocks_nor_hold_up_restoring(tree, ending):
    policy = tree.policy([0], LITTLE)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", FORKING, tree.root, ending], **pipes) as process:
        assert b"Another process is setting the clock" in process.stdout.readline()
        assert process.stdout.readline() == b"1008000\n"
        process.wait(60)
        assert b"Error" not in process.stderr.read()  # ends with the guard, while the last child lives on
        assert limits(policy) == (408_000, 1_800_000)


def test_a_containers_first_process_is_warned(tree, monkeypatch):
    policy = tree.policy([0], LITTLE)
    with (
        monkeypatch.context() as patch,
        pytest.warns(UserWarning, match="container"),
        ClockControl() as control,
    ):
        patch.setattr(os, "getpid", lambda: 1)
        control.set(cpu(0), 408)
    assert limits(policy) == (408_000, 1_800_000)


@pytest.mark.parametrize(
    ("name", "compatible", "processor"),
    [
        ("17000000.ga10b", "nvidia,ga10b", Processor("gpu", "gpu")),
        ("17000000.gpu", "nvidia,ga10b", Processor("ort:cuda", "ort", provider="CUDAExecutionProvider")),
        ("fb000000.gpu", "arm,mali-bifrost", Processor("opencl", "opencl", description="Mali-G610 r0p0")),
    ],
)
def test_a_built_in_gpus_clock(tree, gpu, name, compatible, processor):
    gpu.mhz = 0  # NVML knows no clock
    tree.devfreq("15340000.vic", [115_200_000, 729_600_000], "nvidia,tegra234-vic")
    device = tree.devfreq(name, [1_020_750_000, 306_000_000, 612_000_000], compatible)
    clock = find_clock(processor)
    assert (clock.source, current_mhz(processor), clock.ceiling_mhz()) == ("devfreq", 306, 1020.75)
    assert clock.frequencies_mhz() == [306, 612, 1020.75]

    def hertz():
        return [int((device / file).read_text()) for file in ("min_freq", "max_freq")]

    with ClockControl() as control:
        control.set(processor, 1020.75)
        assert hertz() == [1_020_750_000] * 2
    assert hertz() == [306_000_000, 1_020_750_000]


def test_a_card_does_not_take_the_clock_of_the_boards_own_gpu(tree, gpu):
    gpu.mhz = 0
    tree.devfreq("fb000000.gpu", [300_000_000], "arm,mali-bifrost")
    assert find_clock(Processor("gpu", "gpu")) is None
    assert find_clock(Processor("opencl", "opencl", description="AMD Radeon RX 6600")) is None
