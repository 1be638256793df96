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
