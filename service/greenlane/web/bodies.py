"""Reads a request's body up to a limit, and refuses as soon as it is known to be passed."""

from collections.abc import AsyncIterator

from fastapi import HTTPException, Request


async def chunks(request: Request, limit: int, what: str) -> AsyncIterator[bytes]:
    refusal = HTTPException(413, f"{what} may hold {limit:,} bytes.", headers={"Connection": "close"})
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise refusal
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise refusal
        yield chunk


async def read(request: Request, limit: int, what: str) -> bytes:
    return b"".join([chunk async for chunk in chunks(request, limit, what)])
