"""Runs jobs on however many devices there are, while those come and go."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from slicewright.targets.errors import SlicewrightError
from slicewright.targets.platform_file import Rpc
from slicewright.targets.workers.link import Link, LinkLost, LocalLink, WorkerDied

log = logging.getLogger("slicewright")

LEASE_SECONDS = 120.0  # then a device is released, so other users get a turn and its worker starts afresh
GRACE_SECONDS = 8.0  # for a device to come back, when there is no other
QUEUE_SECONDS = 300.0  # for one that is busy with other users
_SLOWEST_UPLOAD = 1e6  # bytes a second
_MOST_ATTEMPTS = 4
_POLL_SECONDS = 0.1


class Devices(Protocol):
    name: str
    local: bool

    def worth_opening(self, in_use: int) -> bool: ...

    def open(self) -> Link: ...


@dataclass
class ThisMachine:
    module: str
    name: str = LocalLink.name
    local: bool = True

    def worth_opening(self, in_use: int) -> bool:
        return not in_use

    def open(self) -> Link:
        return LocalLink(self.module)


def find_devices(rpc: Rpc | None, machine: str, module: str) -> Devices:
    """This machine, or the devices behind `rpc`. Their workers run `python -m module`."""
    if rpc is None:
        return ThisMachine(module)
    from slicewright.targets.workers.rpc import RemoteDevices

    return RemoteDevices(rpc, machine, module)


@dataclass
class _Job:
    run: Callable[[Link], Any]
    files: Collection[Path]
    timeout: float
    future: Future = field(default_factory=Future)
    attempts: int = 0


class Farm:
    """The job of a device that is lost or falls silent goes to another. `greet` may refuse a device."""

    def __init__(self, devices: Devices, greet: Callable[[Link], Any]) -> None:
        self.devices, self._greet = devices, greet
        self._jobs = queue.SimpleQueue[_Job]()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._in_use: dict[Link, tuple[_Job, float] | None] = {}  # with its job and when that is overdue
        self._threads: list[threading.Thread] = []
        self._greeted: set[Link] = set()
        self._last_error: Exception | None = None
        self._last_seen = time.monotonic()
        self._awaited: set[Link] | None = None  # still connecting when GRACE_SECONDS ran out
        self._largest_size = 0
        threading.Thread(target=self._open_devices, name="farm", daemon=True).start()

    @property
    def size(self) -> int:
        return len(self._greeted)

    def submit(self, run: Callable[[Link], Any], files: Collection[Path], timeout: float) -> Future:
        """`run` may be called more than once. After `timeout` seconds, its device counts as lost."""
        job = _Job(run, files, timeout + sum(path.stat().st_size for path in files) / _SLOWEST_UPLOAD)
        self._jobs.put(job)
        return job.future

    def first(self, futures: Collection[Future]) -> Future:
        """Waits for one to end. Raises if no device is left."""
        while not (done := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done):
            self._watch()
        self._last_seen, self._awaited = time.monotonic(), None
        return done.pop()

    def run(self, run: Callable[[Link], Any], files: Collection[Path], timeout: float) -> Any:
        return self.first([self.submit(run, files, timeout)]).result()

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(1.0)

    def _open_devices(self) -> None:
        while not self._closed.is_set():
            try:
                if self.devices.worth_opening(len(self._in_use)):
                    link = self.devices.open()
                    with self._lock:
                        self._in_use[link] = None
                    thread = threading.Thread(target=self._work, args=(link,), name="device", daemon=True)
                    thread.start()
                    self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            except (LinkLost, OSError) as error:
                self._last_error = error
            self._closed.wait(5 * _POLL_SECONDS if self._last_error else _POLL_SECONDS)

    def _work(self, link: Link) -> None:
        try:
            self._greet(link)
            with self._lock:
                self._greeted.add(link)
                if self.size > self._largest_size and not self.devices.local:
                    log.info("Measuring on %d device%s of %s", self.size, "s" * (self.size > 1), link.name)
                self._largest_size, self._last_error = max(self._largest_size, self.size), None
            ends = time.monotonic() + LEASE_SECONDS
            while link in self._greeted and time.monotonic() < ends and not self._closed.is_set():
                with suppress(queue.Empty):
                    self._serve(link, self._jobs.get(timeout=_POLL_SECONDS))
        except (LinkLost, WorkerDied, SlicewrightError, OSError) as error:
            if self.size and str(error) != str(self._last_error):
                log.warning("A device of %s dropped out (%s).", link.name, error)
            self._last_error = error
        finally:
            self._drop(link)
            link.close()

    def _serve(self, link: Link, job: _Job) -> None:
        with self._lock:
            self._in_use[link] = job, time.monotonic() + job.timeout
        with suppress(InvalidStateError):  # the job timed out here, and another device has finished it
            try:
                link.share(job.files)
                job.future.set_result(job.run(link))
            except LinkLost:
                raise
            except Exception as error:
                job.future.set_exception(error)
        with self._lock:
            if link in self._in_use:
                self._in_use[link] = None

    def _drop(self, link: Link) -> None:
        with self._lock:
            self._greeted.discard(link)
            job, _ = self._in_use.pop(link, None) or (None, 0)
        if job and not job.future.done():
            job.attempts += 1
            if job.attempts < _MOST_ATTEMPTS:
                self._jobs.put(job)
            else:
                message = (
                    f"One job has cost {job.attempts} connections to {link.name}. Check its servers' logs."
                )
                job.future.set_exception(SlicewrightError(message))

    def _watch(self) -> None:
        now = time.monotonic()
        with self._lock:
            overdue = [link for link, held in self._in_use.items() if held and now > held[1]]
        for link in [] if self.devices.local else overdue:
            log.warning("A device of %s has stopped answering.", link.name)
            self._last_error = LinkLost("it has stopped answering")
            self._drop(link)
        if self.size:
            self._last_seen, self._awaited = now, None
        elif self._last_error and now - self._last_seen > GRACE_SECONDS:
            with self._lock:
                awaited = self._in_use if self._awaited is None else self._awaited
                self._awaited = self._in_use.keys() & awaited
        if self._awaited == set() or now - self._last_seen > QUEUE_SECONDS:
            reason = str(self._last_error or "none came free").rstrip(".")
            raise SlicewrightError(f"No device of {self.devices.name} can be used: {reason}.")
