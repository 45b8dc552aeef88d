"""Celery mode. A message says only "look now", so one that is lost or repeated costs nothing."""

import logging
import threading

from celery import Celery

from greenlane.ops.context import Context
from greenlane.tasks.runner import run_due

TASK = "greenlane.look"
MOST_AT_ONCE = 8
_SOCKET_SECONDS = 3

log = logging.getLogger(__name__)


def celery_app(ctx: Context) -> Celery:
    if ctx.settings.broker_url is None:
        raise ValueError("No broker is configured")
    app = Celery("greenlane", broker=ctx.settings.broker_url.get_secret_value(), set_as_current=False)
    app.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_timeout=_SOCKET_SECONDS,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # Without these, a call to a frozen Redis blocks for minutes.
        broker_transport_options={
            "socket_timeout": _SOCKET_SECONDS,
            "socket_connect_timeout": _SOCKET_SECONDS,
            "max_retries": 0,
        },
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )

    def look() -> None:
        run_due(ctx)

    app.task(name=TASK, shared=False)(look)
    return app


def work(ctx: Context, threads: int) -> None:
    """Serves until it is told to stop. The chores wait on git and the forge, so threads do well."""
    options = [
        "--pool=threads",
        f"--concurrency={threads}",
        "--without-gossip",
        "--without-mingle",
        "--without-heartbeat",
    ]
    celery_app(ctx).worker_main(["--quiet", "worker", *options])


class Broker:
    """Sends from a thread of its own, so that a broker in trouble holds up nothing else."""

    def __init__(self, ctx: Context) -> None:
        self._app = celery_app(ctx)
        self._due, self._closed, self._wanted = 0, threading.Event(), threading.Event()
        threading.Thread(target=self._send, name="broker", daemon=True).start()

    def nudge(self, due: int) -> None:
        self._due = due
        self._wanted.set()

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()

    def _send(self) -> None:
        while self._wanted.wait() and not self._closed.is_set():
            self._wanted.clear()
            try:
                for _ in range(min(self._due, MOST_AT_ONCE)):
                    self._app.send_task(TASK, expires=60, ignore_result=True)
            except Exception as error:
                log.warning("The broker cannot be reached, so background work waits: %s", error)
                self._closed.wait(1)
        self._app.close()
