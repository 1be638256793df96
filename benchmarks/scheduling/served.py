"""What `slicewright serve` adds to a lone request, from a client in another process."""

import re
import socket
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from operator import sub

import tritonclient.http as triton

import slicewright
from scheduling.models import IMAGE, bundle
from scheduling.overhead import block_time

_TARGETS = ["cpu"]


def measure(name: str, blocks: int) -> Iterator[list[str]]:
    path = bundle(name, _TARGETS)
    command = [sys.executable, "-m", "slicewright", "serve", f"model={path}", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(
                next(found for line in server.stderr if (found := re.search(r"^Serving.*:(\d+)$", line)))[1]
            )
            with slicewright.Engine(_TARGETS) as engine:
                model = engine.register(path)
                callers = {
                    "the engine, in process": lambda: model.submit(IMAGE).result(),
                    "load().run()": partial(slicewright.load(path).run, IMAGE),
                    "served, to a plain socket": _plain_client(port),
                    "served, to tritonclient": _triton_client(port),
                }
                times = {label: [] for label in callers}
                for _ in range(blocks):
                    for label, call in callers.items():
                        times[label].append(block_time(call))
        finally:
            server.terminate()
    yield [name, "ms", "ms more than the engine"]
    for label, own in times.items():
        more = statistics.median(
            map(sub, own, next(iter(times.values())))
        )  # of neighbours, since machines drift
        yield [label, f"{statistics.median(own) * 1e3:.2f}", f"{more * 1e3:+.2f}"]


def _tensors() -> list[triton.InferInput]:
    return [
        triton.InferInput(name, list(x.shape), "FP32").set_data_from_numpy(x) for name, x in IMAGE.items()
    ]


def _triton_client(port: int) -> Callable[[], object]:
    client = triton.InferenceServerClient(f"127.0.0.1:{port}")
    return lambda: client.infer("model", _tensors()).as_numpy("output")


def _plain_client(port: int) -> Callable[[], object]:
    """It sends prepared bytes, so nearly all of its time is the server's and the kernel's."""
    body, json_length = triton.InferenceServerClient.generate_request_body(_tensors())
    head = "POST /v2/models/model/infer HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Inference-Header-Content-Length: {json_length}\r\nContent-Length: {len(body)}\r\n\r\n"
    message, connection = head.encode() + body, socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    reader = connection.makefile("rb")

    def call() -> bytes:
        connection.sendall(message)
        status, *headers = iter(reader.readline, b"\r\n")
        assert b" 200 " in status, status
        return reader.read(next(int(line[15:]) for line in headers if line.startswith(b"content-length:")))

    return call
