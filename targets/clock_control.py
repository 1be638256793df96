"""Setting clocks so that they are always put back, however many models and processes ask for them."""

import fcntl
import os
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from slicewright.targets.clock_domains import ClockDomain, Limits
from slicewright.targets.clock_guard import Guard, restore_all
from slicewright.targets.clocks import find_clock
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor


class ClockControl:
    """Made only where the user asked for clocks to be set. The last to close restores a clock.

    A clock that another process is setting is left to it, with a warning or, if `measuring`, an error.
    """

    def __init__(self, measuring: bool = False) -> None:
        self._measuring = measuring

    def set(self, processor: Processor, mhz: float) -> None:
        """Processors that share a clock and can run at once get the highest frequency that any was given."""
        clock = find_clock(processor)
        if clock is None:
            declared = processor.declared
            if mhz == (declared.current_mhz or max(declared.frequencies_mhz, default=None)):
                return  # it is declared to run at that frequency already
            raise SlicewrightError(
                f"The clock of {processor.name} cannot be set: neither cpufreq nor NVML knows it, nor "
                "devfreq. Leave out --set-clocks."
            )
        setting = _Setting(self, processor.name, processor.resources, mhz)
        with _clocks.lock:
            refused = [domain.name for domain in clock.domains if not _clocks.grant(domain, setting)]
        if refused:
            message = f"Another process is setting the clock in {refused[0]}"
            if self._measuring:
                raise SlicewrightError(f"{message}. Measure when that has ended.")
            warnings.warn(f"{message}, so this one leaves it alone.", stacklevel=1)

    def forget_frequencies(self) -> None:
        """Call it between plans, or a shared clock would stay at a higher frequency from the last plan."""
        with _clocks.lock:
            for taken in list(_clocks.taken.values()):
                taken.settings = [setting for setting in taken.settings if setting.control is not self]

    def close(self) -> None:
        with _clocks.lock:
            self.forget_frequencies()
            failures = _clocks.leave(self)
        if failures:
            raise SlicewrightError(f"A clock could not be restored. {' '.join(failures)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(frozen=True)
class _Setting:
    """The frequency that a processor was last given."""

    control: ClockControl
    processor: str
    resources: frozenset[str]
    mhz: float


@dataclass
class _TakenDomain:
    saved: Limits
    folder_lock: int | None  # a descriptor of its folder, locked against other processes
    users: set[ClockControl]
    settings: list[_Setting] = field(default_factory=list)
    mhz: float | None = None


class _ProcessClocks:
    """The process's only record of its clocks. With two, one would save the other's setting as original."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the garbage collector can close one model while another sets
        self.taken: dict[ClockDomain, _TakenDomain] = {}
        self._guard: Guard | None = None
        self._granting = False

    def grant(self, domain: ClockDomain, setting: _Setting) -> bool:
        """False if another process has the domain."""
        self._granting = True
        try:
            taken = self.taken.get(domain) or self._take(domain, setting)
            if taken is None:
                return False
            taken.users.add(setting.control)
            taken.settings = [
                setting,
                *(other for other in taken.settings if _can_run_at_once(setting, other)),
            ]
            if (mhz := max(each.mhz for each in taken.settings)) != taken.mhz:
                taken.mhz = None  # unknown if `pin` fails after writing one of the two limits
                domain.pin(mhz)
                taken.mhz = mhz
            return True
        finally:
            self._granting = False
            self._restore_unused()

    def leave(self, control: ClockControl) -> list[str]:
        for taken in list(self.taken.values()):
            taken.users.discard(control)
        return [] if self._granting else self._restore_unused()

    def disown(self) -> None:
        """In a forked child. The clocks stay the parent's to set and to restore."""
        for taken in self.taken.values():
            if taken.folder_lock is not None:
                os.close(taken.folder_lock)
        if self._guard:
            self._guard.disown()
        self.lock, self.taken, self._guard, self._granting = threading.RLock(), {}, None, False

    def _take(self, domain: ClockDomain, setting: _Setting) -> _TakenDomain | None:
        try:
            folder_lock = _lock_folder(Path(domain.name))
        except BlockingIOError:
            return None
        taken = _TakenDomain((), folder_lock, {setting.control})
        try:
            guard = self._guard = self._guard or Guard()
            taken.saved = domain.limits()
            self.taken[domain] = taken
            guard.remember(self._saved())
            taken.saved = domain.requested_limits(taken.saved)
            guard.remember(self._saved())
            domain.pin(setting.mhz)
        except BaseException:
            # A clock that could not be set cannot be restored either, and that error would hide this one.
            if self.taken.pop(domain, None):
                restore_all({domain: taken.saved})
            _unlock(folder_lock)
            if self._guard:
                self._guard.remember(self._saved())
            raise
        taken.mhz = setting.mhz
        return taken

    def _restore_unused(self) -> list[str]:
        failures = []
        for domain, taken in list(self.taken.items()):
            if not taken.users and self.taken.pop(domain, None) is not None:
                failures += restore_all({domain: taken.saved})
                _unlock(taken.folder_lock)
                if self._guard:
                    self._guard.remember(self._saved())
        if not self.taken and (guard := self._guard):
            self._guard = None
            guard.dismiss()
        return failures

    def _saved(self) -> dict[ClockDomain, Limits]:
        return {domain: taken.saved for domain, taken in list(self.taken.items())}


def _can_run_at_once(one: _Setting, other: _Setting) -> bool:
    return one.processor != other.processor and one.resources.isdisjoint(other.resources)


def _lock_folder(folder: Path) -> int | None:
    """Raises `BlockingIOError` if another process holds it. NVML has no folder, and saves nothing."""
    if not folder.is_absolute():
        return None
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _unlock(descriptor: int | None) -> None:
    if descriptor is not None:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not, while a forked child has a copy
        os.close(descriptor)


_clocks = _ProcessClocks()
os.register_at_fork(after_in_child=_clocks.disown)
