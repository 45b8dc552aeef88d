"""Calls a running service's JSON API."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import httpx
import typer

from greenlane.web.api import PREFIX

TOKEN_VARIABLE = "GREENLANE_API_TOKEN"
DEFAULT_URL = "http://127.0.0.1:8000"
PAGE_SIZE = 200

Url = Annotated[
    str, typer.Option("--url", envvar="GREENLANE_URL", metavar="URL", help="The service's address.")
]


class CallFailed(Exception):
    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing
        """Trying again may help."""


class Client:
    def __init__(self, url: str) -> None:
        self.url = url.strip().rstrip("/")
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not self.url.lower().startswith(("http://", "https://")):
            raise CallFailed(
                f"{url!r} is not an address. Give --url one that begins with https:// or http://."
            )
        if not (self._token.isascii() and self._token.isprintable()):
            raise CallFailed(f"{TOKEN_VARIABLE} holds characters that no token has. Copy it again.")
        self._http = httpx.Client(
            timeout=60, headers={"Authorization": f"Bearer {self._token}"} if self._token else {}
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **query: Any) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        with self.stream("GET", path, params=given) as response:
            return self._json(response)

    def post(self, path: str, **body: Any) -> Any:
        # A service with no forge takes no API token, and asks for a CSRF token instead.
        csrf_token = self.get("/me")["csrf_token"]
        with self.stream("POST", path, json=body, headers={"X-CSRF-Token": csrf_token or ""}) as response:
            return self._json(response)

    def items(self, path: str, limit: int, **query: Any) -> Iterator[Any]:
        cursor = None
        while limit > 0:
            page = self.get(path, limit=min(limit, PAGE_SIZE), cursor=cursor, **query)
            yield from page["items"]
            limit, cursor = limit - len(page["items"]), page["next"]
            if cursor is None:
                return

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, self.url + PREFIX + path, **options) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            message = f"{self.url} did not answer ({error}). Name the service with --url or GREENLANE_URL."
            raise CallFailed(message, passing=True) from None

    def _json(self, response: httpx.Response) -> Any:
        response.read()
        try:
            return response.json()
        except ValueError:
            message = f"{self.url} answered {response.status_code}, but not as greenlane does. Check --url."
            raise CallFailed(message, passing=response.is_server_error) from None

    def _refusal(self, response: httpx.Response) -> CallFailed:
        answer = self._json(response)
        message = str(answer.get("detail", answer) if isinstance(answer, dict) else answer)
        if response.status_code in (401, 404) and not self._token:
            message += f" If the service has sign-in, set {TOKEN_VARIABLE} to a token from {self.url}/tokens."
        return CallFailed(message, passing=response.is_server_error)
