"""A second process that restores the clocks if the one that set them ends without doing so.

That covers signals, crashes in native code and SIGKILL, and leaves the user's signal handlers alone.
"""

import json
import os
import select
import signal
import subprocess
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from slicewright.targets.clock_domains import BY_SOURCE, ClockDomain, Limits
from slicewright.targets.errors import SlicewrightError

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO
_LOOK_SECONDS = 0.1  # between looks at whether the guarded process is still there


class Guard:
    def __init__(self) -> None:
        if _ends_its_container():
            warnings.warn(
                "When this process ends its container does too, and with it the guard that restores the "
                "clocks. They stay set if it crashes or is killed, as by `docker stop`. Let it exit by "
                "itself, or start it in a container that outlives it, or with --pid=host.",
                stacklevel=1,
            )
        command = [sys.executable, "-P", "-m", __name__, str(os.getpid())]
        self._process = subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._pipe = self._process.stdin
        with self._process.stdout as answer:
            if not answer.readline():  # waiting also keeps its start-up out of the first measurement
                raise SlicewrightError("The process that would restore the clocks did not start.")

    def remember(self, saved: Mapping[ClockDomain, Limits]) -> None:
        """Tells the guard which limits to restore, in place of the earlier ones."""
        self._send([(domain.source, domain.name, limits) for domain, limits in list(saved.items())])

    def dismiss(self) -> None:
        """Ends the guard by a message. Closing the pipe is not enough: a forked child may hold it open."""
        self._send(None)
        self._pipe.close()
        self._process.wait()

    def disown(self) -> None:
        """Called in a forked child, to leave the guard to the parent."""
        self._pipe.close()
        self._process.poll()  # finds that it is no child of ours, so that Python does not warn of it

    def _send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # if it was killed, this process must still restore the clocks
            self._pipe.write(f"{json.dumps(message)}\n".encode())


def restore_all(saved: Mapping[ClockDomain, Limits]) -> list[str]:
    """Returns what failed. One failure does not leave the other clocks set."""
    failures = []
    for domain, limits in saved.items():
        try:
            domain.restore(limits)
        except Exception as error:
            was = f"limited to {limits[0]}-{limits[1]}" if limits else "unlocked"
            failures.append(f"{domain.name} was {was}. {error}")
    return failures


def _ends_its_container() -> bool:
    """Whether this is a container's first process or its child. The kernel kills the guard with those."""
    namespace = Path("/proc/self/ns/pid")
    contained = namespace.exists() and namespace.stat().st_ino != _HOST_PID_NAMESPACE
    return os.getpid() == 1 or (contained and os.getppid() == 1)


def _guard(guarded: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager signals the whole group
    print("ready", flush=True)
    saved: dict[ClockDomain, Limits] = {}
    with open(0, "rb", buffering=0) as pipe:
        while True:
            gone = os.getppid() != guarded
            if select.select([pipe], [], [], 0 if gone else _LOOK_SECONDS)[0]:
                line = pipe.readline()
                if not line.endswith(b"\n"):
                    break
                if (message := json.loads(line)) is None:
                    return
                saved = {BY_SOURCE[source](name): limits for source, name, limits in message}
            elif gone:
                break
    for failure in restore_all(saved):
        print(f"A clock could not be restored. {failure}", file=sys.stderr)


if __name__ == "__main__":
    _guard(int(sys.argv[1]))
