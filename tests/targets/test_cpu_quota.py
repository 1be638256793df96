"""The files follow the kernel's admin-guide/cgroup-v2, scheduler/sched-bwc and filesystems/proc pages."""

import pytest
from support.machine import tree_fixture, write  # noqa: F401

from slicewright.pipeline.runtime.binding import runtime
from slicewright.targets import cpu_quota, devices
from slicewright.targets.resolve import resolve_targets


@pytest.fixture
def mount(tree, tmp_path, monkeypatch):
    """Puts the process on 64 cores and into groups. Returns the folder where the hierarchy is mounted."""
    monkeypatch.setattr(cpu_quota, "PROCESS", tmp_path / "proc")
    monkeypatch.setattr(devices, "allowed_cores", lambda: tuple(range(64)))

    def mount(cgroup, filesystem, top="/"):
        point = str(tmp_path / "control groups").replace(" ", r"\040")
        lines = [
            "22 1 8:1 / / rw - ext4 /dev/sda1 rw",
            f"37 22 0:33 {top} {point} rw shared:9 - {filesystem}",
        ]
        write(tmp_path / "proc", cgroup=cgroup, mountinfo="\n".join(lines))
        return tmp_path / "control groups"

    return mount


def quota_in_c():
    return min(64, runtime().sw_cpu_quota(bytes(cpu_quota.PROCESS)))


@pytest.mark.parametrize(
    ("outer", "inner", "threads"),
    [
        ("max", "200000", 2),
        ("300000", "max", 3),
        ("150000", "800000", 2),
        ("max", "10000", 1),
        ("max", "max", 64),
        ("max", "9900000", 64),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_the_tightest_of_nested_quotas_sets_the_threads(mount, version, outer, inner, threads):
    if version == 1:
        root = mount("4:cpuset:/other\n3:cpu,cpuacct:/pods/app\n0::/", "cgroup cgroup rw,cpu,cpuacct")
    else:
        root = mount("0::/pods/app", "cgroup2 cgroup2 rw")
    for group, quota in (("pods", outer), ("pods/app", inner), ("other", "1000")):
        older = {"cpu.cfs_quota_us": quota.replace("max", "-1"), "cpu.cfs_period_us": 100000}
        write(root / group, **(older if version == 1 else {"cpu.max": f"{quota} 100000"}))
    cpu, ort, one = resolve_targets("cpu,ort,cpu@5")
    assert (cpu.threads, cpu.cpu.threads, ort.threads, one.threads) == (threads, threads, threads, 1)
    assert quota_in_c() == threads
    assert len(cpu.cores) == 64  # or every container of a host would crowd onto its first cores


def test_a_container_that_mounts_only_its_own_group(mount):
    root = mount("3:cpu:/docker/4f2a", "cgroup cgroup rw,cpu", top="/docker/4f2a")
    write(root, **{"cpu.cfs_quota_us": 100000, "cpu.cfs_period_us": 50000})
    assert cpu_quota.thread_count(64) == quota_in_c() == 2


def test_another_machines_cpu_keeps_its_threads(mount, tmp_path):
    write(mount("0::/", "cgroup2 cgroup2 rw"), **{"cpu.max": "100000 100000"})
    (tmp_path / "board.toml").write_text('[processors.cpu]\ncores = "64-67"\nisa = "neon"')
    (board,) = resolve_targets("cpu", tmp_path / "board.toml")
    assert (cpu_quota.thread_count(64), board.threads, board.cpu.threads) == (1, 4, 4)
