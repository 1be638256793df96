"""Calls functions in a worker process. No TVM is imported here.

A worker runs in a folder of its own. A call is a file there, and so is its reply; a byte each way on the
worker's standard input, a socket, says when to read them. So a transport only has to copy files.
"""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import validate_call
from pydantic_core import to_json

from slicewright.targets.errors import SlicewrightError

VERSION = 1  # of the calls; both ends must agree
REQUEST, REPLY, LOG = "request.json", "reply.json", "worker.log"


class WorkerDied(Exception):
    """Its argument is the signal. The next call starts another worker."""


class LinkLost(Exception):
    """The connection or the device failed, not the job, so the job can be tried elsewhere."""


class Link(ABC):
    name: str

    @abstractmethod
    def share(self, paths: Iterable[Path]) -> None:
        """Let the worker open these files by their bare names. A name is never reused for other content."""

    def call(self, function: str, **arguments: Any) -> Any:
        self._write(REQUEST, to_json({"version": VERSION, "function": function, "arguments": arguments}))
        status = self._step()
        if status is not None and status < 0:
            raise WorkerDied(signal.Signals(-status))
        if status is not None:
            last_words = self._read(LOG).decode(errors="replace").strip().rpartition("\n")[2]
            raise SlicewrightError(
                f"The worker on {self.name} ended: {last_words or f'status {status}'}. "
                "It needs this version of Slicewright installed there."
            )
        reply = json.loads(self._read(REPLY))
        if "error" in reply:
            raise SlicewrightError(f"On {self.name}: {reply['error']}")
        return reply["result"]

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _write(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def _read(self, name: str) -> bytes: ...

    @abstractmethod
    def _step(self) -> int | None:
        """Lets the worker answer, starting one if need be. Returns None, or its return code if it ended."""


class LocalLink(Link):
    name = "this machine"

    def __init__(self, module: str) -> None:
        self._module, self._temporary = module, tempfile.TemporaryDirectory(prefix="slicewright-")
        self._folder = Path(self._temporary.name)
        self._worker: tuple[subprocess.Popen, socket.socket] | None = None

    def share(self, paths: Iterable[Path]) -> None:
        for path in paths:
            (self._folder / path.name).unlink(missing_ok=True)
            (self._folder / path.name).symlink_to(path.absolute())

    def close(self) -> None:
        if self._worker:
            self._worker[0].kill()
            self._end()
        self._temporary.cleanup()

    def _write(self, name: str, content: bytes) -> None:
        (self._folder / name).write_bytes(content)

    def _read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def _step(self) -> int | None:
        self._worker = self._worker or self._start()
        try:
            self._worker[1].send(b".")
            return None if self._worker[1].recv(1) else self._end()
        except ConnectionError:
            return self._end()

    def _start(self) -> tuple[subprocess.Popen, socket.socket]:
        ours, theirs = socket.socketpair()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        # It inherits SIGINT blocked: Ctrl-C is for the parent, which may still have work for it.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            with theirs, (self._folder / LOG).open("wb") as log:
                command = [sys.executable, "-m", self._module]
                streams: dict[str, Any] = {"stdin": theirs, "stdout": log, "stderr": log}
                return subprocess.Popen(command, cwd=self._folder, env=environment, **streams), ours
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def _end(self) -> int:
        assert self._worker
        (process, channel), self._worker = self._worker, None
        channel.close()
        return process.wait()


def serve(*functions: Callable[..., Any]) -> None:
    """The worker's side. Arguments are converted as the functions' annotations say. Ends with its parent."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    by_name = {function.__name__: validate_call(function) for function in functions}
    while os.read(0, 1):
        request = json.loads(Path(REQUEST).read_bytes())
        try:
            if request["version"] != VERSION:
                raise SlicewrightError("Slicewright has another version there. Install the same on both.")
            reply = {"result": by_name[request["function"]](**request["arguments"])}
        except (SlicewrightError, OSError, MemoryError) as error:
            reply = {"error": str(error) or type(error).__name__}
        Path(REPLY).write_bytes(to_json(reply))
        os.write(0, b".")
