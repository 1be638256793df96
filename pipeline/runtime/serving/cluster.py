"""Serves the same application on Ray Serve, which routes, scales and restarts its replicas."""

import logging
import signal
from queue import SimpleQueue
from typing import Any

import ray
from ray import serve as ray_serve
from ray.serve.config import BackpressureConfig
from starlette.applications import Starlette

from slicewright.pipeline.runtime.serving.service import Service
from slicewright.pipeline.runtime.serving.settings import ServerSettings, url
from slicewright.targets.errors import SlicewrightError

APPLICATION = "slicewright"

_log = logging.getLogger("slicewright.serve")
# A replica takes all of its node's processors, so Ray is not to hide the GPUs that it did not hand out.
_SEES_GPUS = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


class Replica:
    """It is made on its own node, so its engine finds and measures that node's processors."""

    def __init__(self, settings: ServerSettings) -> None:
        self._service = Service(settings)

    def __serve_build_asgi_app__(self) -> Starlette:
        return self._service.app

    def check_health(self) -> None:
        if not self._service.has_a_working_processor():
            raise SlicewrightError("Every processor of this replica has failed.")


def serve(settings: ServerSettings, host: str, port: int, address: str, replicas: range | None) -> None:
    """Until SIGTERM or Ctrl-C. Then Ray drains the replicas, and the cluster is left as it was found."""
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise SlicewrightError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        if others := list(ray_serve.status().applications):
            raise SlicewrightError(
                f"Ray Serve already runs {', '.join(others)} on this cluster, and has only one HTTP address. "
                "Stop it first, with `serve shutdown`."
            )
        _run(settings, host, port, replicas)
    finally:
        ray.shutdown()


def _run(settings: ServerSettings, host: str, port: int, replicas: range | None) -> None:
    stops: SimpleQueue[int] = SimpleQueue()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until it serves, there is nothing to drain
    try:
        ray_serve.start(proxy_location="HeadOnly", http_options={"host": host, "port": port})
        application = _deployment(settings, replicas).bind(settings)
        ray_serve.run(application, name=APPLICATION, logging_config={"enable_access_log": False})
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda number, _: stops.put(number))
        _log.info("Serving %s at %s", ", ".join(settings.bundles), url(host, port))
        stops.get()
        ray_serve.delete(APPLICATION)
    except (RuntimeError, ray.exceptions.RayError) as error:
        raise SlicewrightError(f"Ray Serve failed. {error}") from None
    finally:
        ray_serve.shutdown()


def _deployment(settings: ServerSettings, replicas: range | None) -> Any:
    nodes = sum(node["Alive"] and node["Resources"].get("CPU", 0) >= 1 for node in ray.nodes())
    replicas = replicas or range(max(nodes, 1), max(nodes, 1) + 1)
    if replicas[0] > nodes > 0:
        _log.warning("The cluster has %d nodes. Ray waits for %d, one a replica.", nodes, replicas[0])
    scale: dict[str, Any] = {"num_replicas": replicas[0]}
    if len(replicas) > 1:
        scale = {"autoscaling_config": {"min_replicas": replicas[0], "max_replicas": replicas[-1]}}
    return ray_serve.deployment(
        ray_serve.ingress()(Replica),
        max_replicas_per_node=1,
        ray_actor_options={"num_cpus": 1, "runtime_env": _SEES_GPUS},
        max_ongoing_requests=settings.max_pending,
        max_queued_requests=settings.max_pending,
        backpressure_config=BackpressureConfig(status_code=429, retry_after_s=1),
        graceful_shutdown_timeout_s=settings.drain_seconds,
        **scale,
    )
