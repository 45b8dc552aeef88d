"""The workers, the queue, and where GPU time went."""

from fastapi import APIRouter, Response

from greenlane.store.views.paging import Slice
from greenlane.web.access.visit import Visiting
from greenlane.web.api import fleet
from greenlane.web.api.paging import Cursor
from greenlane.web.dashboard.rendering import render

router = APIRouter()

WORKERS_ON_A_PAGE = 100


@router.get("/fleet")
def fleet_page(visit: Visiting, days: fleet.Days = 30, cursor: Cursor = None) -> Response:
    workers = fleet.list_workers(visit, Slice(WORKERS_ON_A_PAGE, cursor))
    queue, usage = fleet.get_queue(visit), fleet.get_usage(visit, days)
    return render(visit, "fleet.html", workers=workers, queue=queue, usage=usage, days=days, cursor=cursor)
