"""Who the caller is, and which repositories they may read."""

from fastapi import APIRouter

from greenlane.store.views.paging import after_offset
from greenlane.web.access.visit import Visiting
from greenlane.web.api.models import Model
from greenlane.web.api.paging import Page, Paging, page_of

router = APIRouter(tags=["account"])


class Me(Model):
    login: str | None = None
    forge: str | None = None
    read_only: bool = True
    csrf_token: str | None = None
    """A POST without an API token must send this as `X-CSRF-Token`."""


class Repo(Model):
    name: str
    forge: str
    private: bool
    default_branch: str | None
    url: str | None


@router.get("/me")
def get_me(visit: Visiting) -> Me:
    return Me.of(visit.visitor) if visit.visitor else Me()


@router.get("/repos")
def list_repos(visit: Visiting, page: Paging) -> Page[Repo]:
    return page_of(after_offset(visit.repos[page.cursor :], page), Repo.of)
