"""The dashboard alone on loopback, in a thread, over whatever a context's tables hold."""

import socket
import threading
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from greenlane.web import site


def application(ctx):
    app = FastAPI(openapi_url=None)
    site.mount(app, ctx)
    return app


@contextmanager
def served(ctx, port=0):
    """Yields its address."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(
            uvicorn.Config(application(ctx), log_level="warning", lifespan="off", loop="asyncio")
        )
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def pages(scene):
    """Every kind of page, by a name for it."""
    job = f"/jobs/{scene.failed_job}"
    return {
        "runs": "/",
        "no-match": "/?author=nobody",
        "run": f"/runs/{scene.failed_run}",
        "large-run": f"/runs/{scene.large_run}",
        "aborted-run": f"/runs/{scene.aborted}",
        "pull": f"/repos/{scene.repo}/pulls/2401",
        "large-pull": f"/repos/{scene.repo}/pulls/2402",
        "untested-pull": f"/repos/{scene.repo}/pulls/2403",
        "log": job,
        "search": f"{job}?q=assert",
        "live-log": f"/jobs/{scene.running_job}",
        "queued-job": f"/jobs/{scene.queued_job}",
        "job-tests": f"{job}/tests",
        "artifacts": f"{job}/artifacts",
        "no-artifacts": f"/jobs/{scene.retried}/artifacts",
        "reproduce": f"{job}/reproduce",
        "tests": "/tests",
        "test": f"/tests/{scene.test}",
        "fleet": "/fleet",
        "not-found": "/runs/999999",
    }
