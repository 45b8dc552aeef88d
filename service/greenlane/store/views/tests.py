"""Rankings of tests, and one test's history."""

from collections.abc import Collection
from typing import Any, Literal

from sqlalchemy import ColumnElement, literal_column, select
from sqlalchemy.orm import Session, joinedload

from greenlane.store.tables import Job, Result, Test, Tree
from greenlane.store.views.paging import Rows, Slice, after_id, after_offset

Ranking = Literal["broken", "flaky", "slow", "passing-again", "all"]

# A test that was deleted or renamed would otherwise stay broken, or slowest, for ever.
RECENT_DAYS = 30

# Each condition repeats that of a partial index, which is used only if no part of it is a parameter.
_RANKINGS: dict[Ranking, tuple[ColumnElement[bool], ColumnElement[Any]]] = {
    "broken": (Test.broken_since.is_not(None), Test.broken_since.desc()),
    "flaky": (Test.flakes > literal_column("0"), Test.flakes.desc()),
    "slow": (Test.seconds.is_not(None), Test.seconds.desc()),
    "passing-again": (Test.waive.is_not(None) & Test.passes_again, Test.passes_again.desc()),
}


def ranked(
    db: Session, repo_id: int, ranking: Ranking, name: str | None, now: float, page: Slice
) -> Rows[Test]:
    query = select(Test).where(Test.repo_id == repo_id)
    if ranking == "all":
        query = query.order_by(Test.job_group, Test.id)
    else:
        condition, order = _RANKINGS[ranking]
        recent = Test.seen_at + 0 > now - RECENT_DAYS * 86_400
        query = query.where(condition, recent).order_by(order, Test.id.desc())
    if name:
        query = query.where(Test.node_id.icontains(name, autoescape=True))
    return after_offset(db.scalars(query.offset(page.cursor).limit(page.limit + 1)).all(), page)


def history(db: Session, test_id: int, base_only: bool, page: Slice) -> Rows[Result]:
    """Newest first."""
    query = select(Result).where(Result.test_id == test_id)
    if base_only:
        query = query.where(Result.on_base)
    if page.cursor is not None:
        query = query.where(Result.id < page.cursor)
    found = db.scalars(query.order_by(Result.id.desc()).limit(page.limit + 1)).all()
    return after_id(found, page, lambda result: result.id)


def trees_of_jobs(db: Session, job_ids: Collection[int]) -> dict[int, Tree]:
    query = select(Job.id, Tree).join(Job.tree).where(Job.id.in_(job_ids)).options(joinedload(Tree.pull))
    return dict(db.execute(query).all())
