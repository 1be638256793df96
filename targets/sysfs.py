"""Reading the kernel's attribute files, any of which may be missing or unreadable."""

from pathlib import Path

SYSFS = Path("/sys")


def read_text(path: Path) -> str | None:
    try:
        return path.read_text().strip()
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
