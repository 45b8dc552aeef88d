"""Embedded mode: chores run on threads of the service itself."""

import logging
import threading

from greenlane.ops.context import Context
from greenlane.tasks.runner import run_due

THREADS = 6

log = logging.getLogger(__name__)


class Threads:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._nudges = threading.Semaphore(0)
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._work, name="chores", daemon=True) for _ in range(THREADS)
        ]
        for thread in self._threads:
            thread.start()

    def nudge(self, due: int) -> None:
        while self._nudges.acquire(blocking=False):
            pass  # Nudges that nobody was free to take are about these same chores.
        self._nudges.release(min(due, THREADS))

    def close(self) -> None:
        self._stopping.set()
        self._nudges.release(THREADS)
        for thread in self._threads:
            thread.join(timeout=2)

    def _work(self) -> None:
        while self._nudges.acquire() and not self._stopping.is_set():
            try:
                run_due(self._ctx, self._stopping.is_set)
            except Exception:
                log.exception("The list of chores cannot be reached")
