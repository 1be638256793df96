"""Reading the kernel's attribute files, any of which may be missing or unreadable."""

import os
from functools import cache
from pathlib import Path

SYSFS = Path("/sys")


def read_text(path: Path) -> str | None:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return None


def read_number(path: Path) -> int | None:
    """None also for a file that holds words, such as cpufreq's `<unknown>`."""
    try:
        return int(path.read_bytes())
    except (OSError, ValueError):
        return None


def core_folder(core: int, sysfs: Path) -> Path:
    return sysfs / "devices/system/cpu" / f"cpu{core}"


@cache
def physical_core(core: int, sysfs: Path) -> int:
    """The lowest number among the hardware threads (SMT siblings) that share this core's execution units."""
    siblings = read_text(core_folder(core, sysfs) / "topology/thread_siblings_list")  # "0,8" or "0-1"
    return int(siblings.replace("-", ",").split(",")[0]) if siblings else core
