"""What every request passes first: who may ask, and how many bytes the server takes in."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from recurra.serving.bodies import as_json
from recurra.serving.limits import Limits, Refusal, overloaded

_BODIES_AT_ONCE = 10  # of the largest size
_SECONDS_TO_ARRIVE, _SECONDS_TO_LINGER = 60, 5


def error_response(status: int, message: str) -> Response:
    headers = {"Retry-After": "1"} if status == 503 else None
    return Response(as_json({"detail": message}), status, headers, "application/json")


class _Upload:
    def __init__(self, receive: Receive) -> None:
        self._receive, self.goes_on = receive, True

    async def next_part(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self.goes_on = message.get("more_body", False)
        return message.get("body", b"")


class Gate:
    """Leaves the whole body in `scope["body"]`. With `hosts`, only requests addressed to those names get in."""

    def __init__(self, app: ASGIApp, limits: Limits, hosts: Collection[str] | None) -> None:
        self._app, self._limits = app, limits
        self._hosts = None if hosts is None else {host.lower() for host in hosts}
        self._held = 0  # bytes of the requests that have not been answered yet

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        upload = _Upload(receive)
        with suppress(ClientDisconnect):
            try:
                self._check(Headers(scope=scope), scope["method"])
                await self._pass_on(scope, upload, receive, send)
            except Refusal as refusal:
                await _refuse(refusal, upload, send)

    def _check(self, headers: Headers, method: str) -> None:
        # Any site can point its own name at 127.0.0.1, and its scripts could then read the answers.
        address = headers.get("host", "localhost").lower()
        host = address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]
        if self._hosts is not None and host not in self._hosts:
            raise Refusal(403, f"This server does not answer to {host!r:.80}. Start it with that name in --allow-host.")
        if method == "POST" and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise Refusal(403, "Another site's page may not use this server. Call it from that site's own server.")
        if (length := headers.get("content-length", "")).isdecimal():
            self._check_size(int(length))

    def _check_size(self, size: int) -> None:
        if size > self._limits.max_bytes:
            raise Refusal(
                413,
                f"The body is over the limit of {self._limits.max_megabytes:g} MB. "
                "Send less at a time, or start the server with a larger --max-megabytes.",
            )

    async def _pass_on(self, scope: Scope, upload: _Upload, receive: Receive, send: Send) -> None:
        body = bytearray()
        try:
            await self._read(upload, body)
            await self._app({**scope, "body": body}, receive, send)
        finally:
            self._held -= len(body)

    async def _read(self, upload: _Upload, body: bytearray) -> None:
        try:
            async with asyncio.timeout(_SECONDS_TO_ARRIVE):
                while upload.goes_on:
                    part = await upload.next_part()
                    self._check_size(len(body) + len(part))
                    if self._held + len(part) > _BODIES_AT_ONCE * self._limits.max_bytes:
                        raise overloaded()
                    body += part
                    self._held += len(part)
        except TimeoutError as error:
            raise Refusal(408, f"The body did not arrive in {_SECONDS_TO_ARRIVE} seconds. Send it again.") from error


async def _refuse(refusal: Refusal, upload: _Upload, send: Send) -> None:
    response = error_response(refusal.status, str(refusal))
    await send({"type": "http.response.start", "status": refusal.status, "headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    # Most clients read only once they have sent everything. Closing sooner would show them a broken pipe instead.
    with suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_TO_LINGER):
            while upload.goes_on:
                await upload.next_part()
    await send({"type": "http.response.body"})
