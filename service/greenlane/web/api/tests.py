"""Tests across runs."""

import re
from datetime import datetime

from fastapi import APIRouter

from greenlane.store import tables
from greenlane.store.views import jobs as job_views
from greenlane.store.views import tests as views
from greenlane.web.access.visit import Visiting
from greenlane.web.api import models
from greenlane.web.api.models import Model, Outcome
from greenlane.web.api.paging import Id, Page, Paging, Words, page_of

router = APIRouter(tags=["tests"])

_URL = re.compile(r"https?://[^\s<>\"'(),;]*[^\s<>\"'(),;.]", re.IGNORECASE)


class Test(Model):
    id: int
    repo: str
    node_id: str
    job_group: str
    step: int
    invocation: str
    runs: int
    failures: int
    flakes: int
    seconds: float | None
    """A moving mean of its passes."""
    seen_at: datetime
    broken_since: str | None
    """The first commit seen of the base branch's present streak of failures."""
    broken_since_url: str | None
    waive: str | None
    """The reason, while it is waived on the base branch."""
    bug_links: list[str]
    """The addresses in that reason."""
    passes_again: bool


class PastResult(Model):
    id: int
    job_id: int
    commit: models.Commit
    on_base: bool
    outcome: Outcome
    seconds: float
    numbers: dict[str, float]
    """From `record_property`."""
    created_at: datetime
    failure: models.Failure | None


@router.get("/repos/{owner}/{name}/tests")
def list_tests(
    visit: Visiting, owner: str, name: str, page: Paging, ranking: views.Ranking = "all", q: Words = None
) -> Page[Test]:
    """`q` is any part of a node id. Rankings other than `all` leave out tests not seen for 30 days."""
    repo = visit.repo_named(f"{owner}/{name}")
    with visit.ctx.db.read() as db:
        return page_of(
            views.ranked(db, repo.id, ranking, q, visit.ctx.now(), page), lambda test: _test(test, repo)
        )


@router.get("/tests/{test_id}")
def get_test(visit: Visiting, test_id: Id) -> Test:
    with visit.reading(tables.Test, test_id) as (db, test):
        return _test(test, db.get_one(tables.Repo, test.repo_id))


@router.get("/tests/{test_id}/results")
def list_history(visit: Visiting, test_id: Id, page: Paging, base_only: bool = False) -> Page[PastResult]:
    """Newest first."""
    with visit.reading(tables.Test, test_id) as (db, _):
        results = views.history(db, test_id, base_only, page)
        trees = views.trees_of_jobs(db, [result.job_id for result in results.items])
        failures = job_views.failures_of_tests(db, results.items)

        def describe(result: tables.Result) -> PastResult:
            failure = failures.get((result.job_id, test_id))
            return PastResult.of(
                result,
                commit=models.commit_of(trees[result.job_id]),
                numbers=result.numbers or {},
                failure=failure and models.Failure.of(failure),
            )

        return page_of(results, describe)


def _test(test: tables.Test, repo: tables.Repo) -> Test:
    return Test.of(
        test,
        repo=repo.name,
        broken_since_url=test.broken_since and models.commit_url(repo, test.broken_since),
        bug_links=list(dict.fromkeys(_URL.findall(test.waive or ""))),
    )
