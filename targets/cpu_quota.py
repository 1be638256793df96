"""The CPU time that the process's control groups allow, as `docker --cpus` and systemd's CPUQuota set it."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from slicewright.targets.sysfs import read_number, read_text

PROCESS = Path("/proc/self")


def thread_count(cores: int) -> int:
    """How many threads to keep busy on that many cores. More would use up the quota, and then all stall."""
    quota = _quota(PROCESS)
    return cores if quota is None else min(cores, math.ceil(quota))


@cache
def _quota(process: Path) -> float | None:
    """In cores. A group's quota holds for all the groups below it, so the tightest counts."""
    return min(filter(None, map(_group_quota, _groups(process))), default=None)


def _groups(process: Path) -> Iterator[Path]:
    """The folders of the process's own groups and of those above them, as far as they are mounted."""
    own = {}
    for line in (read_text(process / "cgroup") or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in (read_text(process / "mountinfo") or "").split("\n"):
        mount, _, filesystem = line.partition(" - ")
        if group_path := own.get(filesystem.partition(" ")[0]):
            # A container mounts only its own part of the hierarchy, which begins at `top`.
            top, mount_point = (Path(field.replace(r"\040", " ")) for field in mount.split(" ")[3:5])
            if group_path.is_relative_to(top) and ".." not in group_path.parts:
                below = group_path.relative_to(top)
                yield from (mount_point / part for part in (below, *below.parents))


def _group_quota(group: Path) -> float | None:
    if limit := read_text(group / "cpu.max"):  # version 2
        allowed, period = limit.split()
        return None if allowed == "max" else int(allowed) / int(period)
    quota_us, period_us = read_number(group / "cpu.cfs_quota_us"), read_number(group / "cpu.cfs_period_us")
    return quota_us / period_us if quota_us and period_us and quota_us > 0 else None
