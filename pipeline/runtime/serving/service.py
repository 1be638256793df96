"""The HTTP application: the Open Inference Protocol's routes, over one engine."""

import asyncio
import ctypes
import logging
import time
from concurrent.futures import Future
from importlib.metadata import version
from typing import Any, NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from slicewright.pipeline.runtime.engine.engine import Engine
from slicewright.pipeline.runtime.engine.errors import DeadlineMissed, EngineClosed, QueueFull
from slicewright.pipeline.runtime.engine.registered import RegisteredModel
from slicewright.pipeline.runtime.engine.settings import default_targets
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.runtime.serving import protocol
from slicewright.pipeline.runtime.serving.bodies import BodyReader
from slicewright.pipeline.runtime.serving.metadata import describe
from slicewright.pipeline.runtime.serving.metrics import Metrics
from slicewright.pipeline.runtime.serving.settings import ServerSettings

_log = logging.getLogger("slicewright.serve")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CODES = {ValueError: 400, QueueFull: 429, EngineClosed: 503, DeadlineMissed: 504}


class _Served(NamedTuple):
    model: RegisteredModel
    metadata: dict[str, Any]
    datatypes: dict[str, str]  # of its inputs


class Service:
    """Loads the bundles, and measures them on this machine's processors. `app` is the ASGI application."""

    def __init__(self, settings: ServerSettings) -> None:
        _keep_freed_memory()
        bundles = {name: LoadedBundle(path) for name, path in settings.bundles.items()}
        metadata = {name: describe(name, bundle) for name, bundle in bundles.items()}
        targets = settings.targets or default_targets(bundles.values())
        self.engine = Engine(targets, platform=settings.platform, max_pending=settings.max_pending)
        self._served = {}
        for name, path in settings.bundles.items():
            _log.info("Loading %s from %s", name, path)
            datatypes = {tensor["name"]: tensor["datatype"] for tensor in metadata[name]["inputs"]}
            model = self.engine.register(
                path, name=name, batchable=name in settings.batchable, max_batch=settings.max_batch
            )
            self._served[name] = _Served(model, metadata[name], datatypes)
        self._bodies = BodyReader(settings.max_body_bytes)
        self._metrics = Metrics(self.engine)
        models = ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"]
        routes = [
            *(Route(f"{model}/infer", self._infer, methods=["POST"]) for model in models),
            *(Route(f"{model}/ready", self._model_ready) for model in models),
            *(Route(model, self._model_metadata) for model in models),
            Route("/v2", self._server_metadata),
            Route("/v2/health/live", self._live),
            Route("/v2/health/ready", self._ready),
            Route("/metrics", self._show_metrics),
        ]
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: _refuse})

    def has_a_working_processor(self) -> bool:
        return any(state["failure"] is None for state in self.engine.status()["processors"].values())

    async def _infer(self, request: Request) -> Response:
        arrival, served = time.perf_counter(), self._find(request)
        try:
            response = await self._answer(request, served, arrival)
        except Exception as error:
            response = _error_response(error)
        self._metrics.count(served.model.name, response.status_code, time.perf_counter() - arrival)
        return response

    async def _answer(self, request: Request, served: _Served, arrival: float) -> Response:
        model, json_length = served.model, request.headers.get(protocol.JSON_LENGTH)
        asked, inputs = protocol.read_request(await self._bodies.read(request), json_length, served.datatypes)
        request_id, wanted = asked.id, asked.wanted(model.output_names)
        future = model.submit(inputs, **asked.terms(time.perf_counter() - arrival))
        del asked, inputs  # the engine has its own copy, and the wait may be long
        text, *binary = protocol.write_response(model.name, request_id, await _result(future), wanted)
        if not binary:
            return Response(text, media_type="application/json")
        headers = {protocol.JSON_LENGTH: str(len(text))}
        return Response(b"".join([text, *binary]), headers=headers, media_type="application/octet-stream")

    def _find(self, request: Request) -> _Served:
        name, asked_version = request.path_params["name"], request.path_params.get("version", "1")
        if name not in self._served:
            raise HTTPException(404, f"Unknown model {name!r}. This server has {', '.join(self._served)}.")
        if asked_version != "1":
            raise HTTPException(404, f"The model {name!r} has only version 1, not {asked_version!r}.")
        return self._served[name]

    async def _model_metadata(self, request: Request) -> Response:
        return JSONResponse(self._find(request).metadata)

    async def _model_ready(self, request: Request) -> Response:
        name, ready = self._find(request).model.name, self.has_a_working_processor()
        return JSONResponse({"name": name, "ready": ready}, 200 if ready else 503)

    async def _server_metadata(self, request: Request) -> Response:
        about = {"name": "slicewright", "version": version("slicewright")}
        return JSONResponse(about | {"extensions": ["binary_tensor_data", "parameters"]})

    async def _live(self, request: Request) -> Response:
        return JSONResponse({"live": True})

    async def _ready(self, request: Request) -> Response:
        ready = self.has_a_working_processor()
        return JSONResponse({"ready": ready}, 200 if ready else 503)

    async def _show_metrics(self, request: Request) -> Response:
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_LATEST)


def _keep_freed_memory() -> None:
    """Or glibc gives each body's pages back to the kernel, and the next body pays a fault for every one."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


async def _result(future: Future[Any]) -> Any:
    """As `asyncio.wrap_future`, but the worker wakes the loop itself, which saves a thread's turn."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    Future.add_done_callback(future, lambda _: loop.call_soon_threadsafe(ended.set))
    try:
        await ended.wait()
    finally:
        future.cancel()  # if the server has given up on the request
    if future.cancelled():
        raise EngineClosed("The server is shutting down.")
    return future.result()


def _error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), 500)
    if code == 500:
        _log.error("A request failed", exc_info=error)
    return JSONResponse({"error": str(error)}, code, {"Retry-After": "1"} if code == 429 else None)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.detail in ("Not Found", "Method Not Allowed"):
        error.detail = f"This server has no {request.method} {request.scope['path']}."
    return _error_response(error)
