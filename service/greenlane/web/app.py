"""The routes, put together."""

import logging

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from starlette.requests import ClientDisconnect

from greenlane.ops.context import Context
from greenlane.web import webhooks, worker_api
from greenlane.web.long_poll import LongPolls

log = logging.getLogger(__name__)


def create(ctx: Context, polls: LongPolls, *, for_people: bool = True) -> FastAPI:
    """Without `for_people` it serves only forges and workers, and starts sooner."""
    app = FastAPI(title="greenlane", docs_url=None, redoc_url=None, openapi_url=None)
    app.add_exception_handler(OperationalError, _database_is_away)
    app.add_exception_handler(ClientDisconnect, lambda request, error: Response(status_code=400))
    webhooks.mount(app, ctx)
    worker_api.mount(app, ctx, polls)
    if for_people:
        from greenlane.web import health, site

        app.include_router(health.router(ctx))
        site.mount(app, ctx)
    return app


def _database_is_away(request: Request, error: Exception) -> Response:
    log.warning("The database cannot be reached: %s", getattr(error, "orig", error))
    return JSONResponse({"detail": "The database cannot be reached. Try again shortly."}, status_code=503)
