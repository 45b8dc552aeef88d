"""Keeps other web sites from reading or driving this one, and strangers' text from running on it."""

import hmac
import re
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from greenlane.settings import Settings
from greenlane.web.access.visit import Visit, Visiting

MAX_BODY_BYTES = 16_384
MAX_QUERY_BYTES = 8_192

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "font-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


class Guard:
    """ASGI middleware around the dashboard and the API."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self.settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        answer = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self.app
        await answer(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        # Another site can point a name of its own at 127.0.0.1, and a browser would let it read the answers.
        if not self.settings.has_forge and not _LOOPBACK.fullmatch(host):
            return 403, "With no forge there is no sign-in, so the dashboard answers only at localhost."
        if origin is not None and origin.partition("://")[2] not in (
            host,
            urlsplit(self.settings.url).netloc,
        ):
            return 403, "Requests from other web sites are refused."
        if len(scope["query_string"]) > MAX_QUERY_BYTES:
            return 414, f"The query is longer than the limit of {MAX_QUERY_BYTES:,} bytes."
        if "transfer-encoding" in headers:
            return 411, "Send the body with a Content-Length."
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"The body is larger than the limit of {MAX_BODY_BYTES:,} bytes."
        return None


async def _checked(request: Request, visit: Visiting) -> Visit:
    if visit.visitor is None:
        raise HTTPException(401, "Sign in, or send an API token, to do this.", {"WWW-Authenticate": "Bearer"})
    # A browser attaches cookies by itself, but never an API token.
    if visit.visitor.csrf_token is not None:
        sent = request.headers.get("x-csrf-token") or (await request.form()).get("csrf_token")
        if not isinstance(sent, str) or not hmac.compare_digest(
            sent.encode(), visit.visitor.csrf_token.encode()
        ):
            raise HTTPException(
                403, "The CSRF token is missing or out of date. Reload the page and try again."
            )
    return visit


Changing = Annotated[Visit, Depends(_checked)]
"""The visit of a request that changes something: someone known made it, on purpose."""
