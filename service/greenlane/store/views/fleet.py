"""Workers, what runs on them, and what waits for them."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from greenlane.core.states import AttemptState
from greenlane.store.queries.queue import WAITS_SINCE
from greenlane.store.tables import Attempt, Job, Queued, Tree, Worker
from greenlane.store.views.paging import Rows, Slice, after_offset


def workers(db: Session, page: Slice) -> Rows[Worker]:
    query = select(Worker).where(Worker.token_hash.is_not(None), ~Worker.is_controller).order_by(Worker.name)
    return after_offset(db.scalars(query.offset(page.cursor).limit(page.limit + 1)).all(), page)


def running(db: Session, worker_ids: Collection[int]) -> dict[int, list[Attempt]]:
    query = select(Attempt).where(Attempt.state == AttemptState.RUNNING, Attempt.worker_id.in_(worker_ids))
    query = query.options(joinedload(Attempt.job).joinedload(Job.tree).joinedload(Tree.pull))
    attempts: dict[int, list[Attempt]] = defaultdict(list)
    for attempt in sorted(db.scalars(query), key=lambda attempt: attempt.id):
        attempts[attempt.worker_id].append(attempt)
    return attempts


def queue_by_shape(db: Session, repo_ids: Collection[int]) -> list[tuple[str, int, float | None]]:
    """Each shape of request, how many jobs have it, and when the oldest was queued."""
    # The sum makes the planner start from the queue, which is short, and not from the repositories' trees.
    query = (
        select(Queued.shape, func.count(), func.min(WAITS_SINCE))
        .select_from(Queued)
        .join(Job, Job.id == Queued.job_id + 0)
    )
    query = query.join(Tree, Tree.id == Job.tree_id + 0).where(Tree.repo_id.in_(repo_ids))
    return [(shape, jobs, oldest) for shape, jobs, oldest in db.execute(query.group_by(Queued.shape))]


def queued(db: Session, repo_ids: Collection[int], page: Slice) -> Rows[tuple[Job, float | None]]:
    """In the order of their turns, each with when its wait began."""
    query = select(Job, WAITS_SINCE).select_from(Queued).join(Job, Job.id == Queued.job_id + 0)
    query = query.join(Tree, Tree.id == Job.tree_id + 0).where(Tree.repo_id.in_(repo_ids))
    query = query.order_by(Queued.lane, Queued.turn, Queued.job_id).offset(page.cursor).limit(page.limit + 1)
    return after_offset([(job, since) for job, since in db.execute(query)], page)
