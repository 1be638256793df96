"""Receives requests' bodies, within limits on their size, on their sum and on a client's silence."""

import asyncio
import zlib

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

_FULL_BODIES_AT_ONCE = 16
_SILENCE_SECONDS = 30.0
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


class BodyReader:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held = 0  # by the bodies that are still arriving

    async def read(self, request: Request) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise HTTPException(415, f"The Content-Encoding {encoding!r} is not gzip or deflate.")
        body = await self._receive(request)
        return body if encoding == "identity" else self._unpack(body, encoding)

    async def _receive(self, request: Request) -> bytes:
        chunks, size, loop = [], 0, asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_SILENCE_SECONDS) as silence:
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._held += len(chunk)
                    self._check_size(size)
                    if self._held > _FULL_BODIES_AT_ONCE * self._most_bytes:
                        raise HTTPException(429, "Too many large requests are arriving at once. Try again.")
                    silence.reschedule(loop.time() + _SILENCE_SECONDS)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The body stopped arriving after {size} bytes.") from None
        finally:
            self._held -= size
        return b"".join(chunks)

    def _unpack(self, packed: bytes, encoding: str) -> bytes:
        try:
            body = zlib.decompressobj(_ZLIB_OR_GZIP).decompress(packed, self._most_bytes + 1)
        except zlib.error as error:
            raise HTTPException(400, f"The body is not valid {encoding}: {error}.") from None
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise HTTPException(
                413, f"The body is over the limit of {self._most_bytes} bytes, which --max-body-mb sets."
            )
