"""Serves from this process, on Uvicorn."""

import gc
import logging
import signal
import socket

import uvicorn

from slicewright.pipeline.runtime.serving.service import Service
from slicewright.pipeline.runtime.serving.settings import ServerSettings, url
from slicewright.targets.errors import SlicewrightError

_log = logging.getLogger("slicewright.serve")
_IDLE_CONNECTION_SECONDS = (
    120  # longer than proxies keep theirs, so that they never reuse one that has closed
)


def serve(settings: ServerSettings, host: str, port: int) -> None:
    """Until SIGTERM or Ctrl-C. Then it accepts no more requests, and answers those that it has."""
    with listen(host, port) as listener:
        service = Service(settings)
        with service.engine:
            server = new_server(service, settings)
            for stop in (
                signal.SIGTERM,
                signal.SIGINT,
            ):  # Uvicorn raises the signal again once it has drained
                signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
            gc.freeze()  # a full collection of all that was imported would hold up a request
            _log.info("Serving %s at %s", ", ".join(settings.bundles), url(host, listener.getsockname()[1]))
            server.run([listener])


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SlicewrightError(
            f"Cannot listen at {url(host, port)}: {error.strerror}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def new_server(service: Service, settings: ServerSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        service.app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    return uvicorn.Server(config)
