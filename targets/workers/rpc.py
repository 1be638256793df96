"""Workers on other machines, reached through TVM's RPC server and tracker. Nothing here listens."""

import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tvm.rpc
import tvm_ffi.libinfo

from slicewright.targets.platform_file import Rpc
from slicewright.targets.toolchain import run_c_compiler
from slicewright.targets.workers.link import LOG, Link, LinkLost

_SPARE_BYTES = 256 << 20  # of files that a session keeps in case they are needed again


@contextmanager
def _over_the_network() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        raise LinkLost(str(error).strip().rpartition("\n")[2][-200:]) from None


class RemoteLink(Link):
    def __init__(self, name: str, session: Any, bridge: bytes) -> None:
        self.name, self._session = name, session
        self._sizes: dict[str, int] = {}  # the files there, least recently used first
        self._write("bridge.so", bridge)
        self._write(LOG, b"")
        with _over_the_network():
            self._answer = session.load_module("bridge.so")["step"]

    def share(self, paths: Iterable[Path]) -> None:
        needed = {path.name: path for path in paths}
        spare = [name for name in self._sizes if name not in needed]
        while sum(self._sizes[name] for name in spare) > _SPARE_BYTES:
            del self._sizes[spare[0]]
            with _over_the_network():
                self._session.remove(spare.pop(0))
        for name, path in needed.items():
            if self._sizes.pop(name, None) is None:
                self._write(name, path.read_bytes())
            self._sizes[name] = path.stat().st_size

    def close(self) -> None:
        """A session ends with the last reference to it, and its worker with it."""
        self._session = self._answer = None

    def _write(self, name: str, content: bytes) -> None:
        with _over_the_network():
            self._session.upload(bytearray(content), name)

    def _read(self, name: str) -> bytes:
        with _over_the_network():
            return bytes(self._session.download(name))

    def _step(self) -> int | None:
        with _over_the_network():
            return self._answer()


class RemoteDevices:
    """One server, or all those that a tracker has under a key."""

    local = False

    def __init__(self, rpc: Rpc, machine: str, module: str) -> None:
        self._rpc, self._bridge = rpc, _bridge(machine, module)
        self._tracker: Any = None
        self.name = str(rpc)

    def worth_opening(self, in_use: int) -> bool:
        """With no device yet, it is worth queueing behind the tracker's other users."""
        if not self._rpc.tracker:
            return not in_use
        with self._tracking() as tracker:
            summary = tracker.summary()
        keys = {server["key"].removeprefix("server:") for server in summary["server_info"]}
        if self._rpc.key not in keys:
            others = f"; its keys are {', '.join(map(repr, sorted(keys)))}" if keys else ""
            raise LinkLost(f"the tracker has no such device{others}")
        return not in_use or summary["queue_info"].get(self._rpc.key, {}).get("free", 0) > 0

    def open(self) -> Link:
        if self._rpc.tracker:
            with self._tracking() as tracker:
                session = tracker.request(self._rpc.key, max_retry=1)
        else:
            with _over_the_network():
                session = tvm.rpc.connect(*self._rpc.address, self._rpc.key)
        return RemoteLink(self.name, session, self._bridge)

    @contextmanager
    def _tracking(self) -> Iterator[Any]:
        with _over_the_network():
            tracker, self._tracker = self._tracker, None
            if tracker is None:
                socket.create_connection(self._rpc.address, 5).close()  # TVM would retry for a minute
                tracker = tvm.rpc.connect_tracker(*self._rpc.address)
            yield tracker
            self._tracker = tracker


def _bridge(machine: str, module: str) -> bytes:
    headers = tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path()
    flags = [
        "-O1",
        "-shared",
        "-fPIC",
        f'-DMODULE="{module}"',
        f'-DLOG="{LOG}"',
        *(f"-I{h}" for h in headers),
    ]
    with tempfile.TemporaryDirectory() as folder:
        source = str(Path(__file__).with_name("bridge.c"))
        run_c_compiler([*flags, source, "-o", "bridge.so"], Path(folder), machine)
        return Path(folder, "bridge.so").read_bytes()
