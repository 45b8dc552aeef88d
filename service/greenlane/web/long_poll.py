"""Holds a worker's poll open until there is something to tell it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool

from greenlane.ops import poll as polls
from greenlane.ops.context import Context
from greenlane.protocol import Orders, Poll


class LongPolls:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._waiting: dict[int, asyncio.Event] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._full: set[asyncio.Event] = set()
        """Of polls with no slot free, which news of the queue does not concern."""
        self._news = 0
        self._closing = False
        # Announcements are only hints, and on SQLite those of another process never come.
        self._look_every = 1.0 if ctx.db.is_sqlite else 10.0
        ctx.db.listeners.append(self._hear)

    async def answer(self, token: str, poll: Poll, hung_up: Callable[[], Awaitable[bool]]) -> Orders:
        loop = self._loop = asyncio.get_running_loop()
        deadline = loop.time() + min(poll.wait, self._ctx.settings.lease_seconds / 4)
        news = self._news
        answer = await run_in_threadpool(polls.check_in, self._ctx, token, poll)
        if answer.superseded:
            return answer.orders
        worker_id, woken = answer.worker_id, asyncio.Event()
        if older := self._waiting.get(worker_id):
            older.set()
        self._waiting[worker_id] = woken
        if len(poll.held) >= poll.slots:
            self._full.add(woken)
        if self._news != news:
            woken.set()
        if answer.orders.start:  # If they are only repeats, the first answer gets a moment to arrive.
            deadline = min(deadline, loop.time() + 1)
        try:
            while not (answer.news or answer.superseded or self._closing) and loop.time() < deadline:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(deadline - loop.time(), self._look_every)):
                        await woken.wait()
                woken.clear()
                if self._waiting.get(worker_id) is not woken or await hung_up():
                    return Orders()
                answer = await run_in_threadpool(polls.look_again, self._ctx, worker_id, poll)
            return answer.orders
        finally:
            self._full.discard(woken)
            if self._waiting.get(worker_id) is woken:
                del self._waiting[worker_id]

    def close(self) -> None:
        """Answers every poll, so that the server can stop at once."""
        self._closing = True
        self._hear({("queue", 0)})

    def _hear(self, news: set[tuple[str, int]]) -> None:
        if self._loop and any(topic in ("queue", "worker") for topic, _ in news):
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._wake, news)

    def _wake(self, news: set[tuple[str, int]]) -> None:
        self._news += 1
        for worker_id, woken in self._waiting.items():
            could_take = ("queue", 0) in news and woken not in self._full
            if could_take or ("worker", worker_id) in news or self._closing:
                woken.set()
