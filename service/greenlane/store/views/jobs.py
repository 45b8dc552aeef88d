"""What belongs to jobs: attempts, artifacts, failures and results."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager, joinedload

from greenlane.store.tables import Artifact, Attempt, Failure, Job, Result, RunJob, Test
from greenlane.store.views.paging import Rows, Slice, after_offset


def attempts(db: Session, job_ids: Collection[int]) -> dict[int, list[Attempt]]:
    query = select(Attempt).where(Attempt.job_id.in_(job_ids)).order_by(Attempt.job_id, Attempt.number)
    found: dict[int, list[Attempt]] = defaultdict(list)
    for attempt in db.scalars(query.options(joinedload(Attempt.worker))):
        found[attempt.job_id].append(attempt)
    return found


def artifacts(db: Session, attempt_id: int, page: Slice) -> Rows[Artifact]:
    query = select(Artifact).where(Artifact.attempt_id == attempt_id).order_by(Artifact.name)
    return after_offset(db.scalars(query.offset(page.cursor).limit(page.limit + 1)).all(), page)


def failures(db: Session, job_id: int, page: Slice) -> Rows[Failure]:
    query = select(Failure).where(Failure.job_id == job_id).order_by(Failure.id)
    return after_offset(db.scalars(query.offset(page.cursor).limit(page.limit + 1)).all(), page)


def evidence_lines(db: Session, attempt_id: int) -> Sequence[int]:
    """The lines of the attempt's log that show its failures, the one to read first in front."""
    query = select(Failure.log_line).where(Failure.attempt_id == attempt_id)
    lines = db.scalars(query.order_by(Failure.blocks.desc(), Failure.blame == "follow-on", Failure.id))
    return [line for line in lines if line]


def failures_of_tests(db: Session, results: Collection[Result]) -> dict[tuple[int, int | None], Failure]:
    """The newest failure behind each of these results that has one, by job and test."""
    broken = {(result.job_id, result.test_id) for result in results if result.outcome in ("failed", "flaky")}
    jobs, tests = {job_id for job_id, _ in broken}, {test_id for _, test_id in broken}
    # The sum keeps the planner off the index by test, whose entries for a flaky test never stop growing.
    query = (
        select(Failure).where(Failure.job_id.in_(jobs), (Failure.test_id + 0).in_(tests)).order_by(Failure.id)
    )
    return {(failure.job_id, failure.test_id): failure for failure in db.scalars(query)}


def results(db: Session, job_id: int, outcome: str | None, name: str | None, page: Slice) -> Rows[Result]:
    """By outcome, which puts failed and flaky first."""
    query = (
        select(Result).join(Result.test).options(contains_eager(Result.test)).where(Result.job_id == job_id)
    )
    if outcome:
        query = query.where(Result.outcome == outcome)
    if name:
        query = query.where(Test.node_id.icontains(name, autoescape=True))
    query = query.order_by(Result.outcome, Result.id)
    return after_offset(db.scalars(query.offset(page.cursor).limit(page.limit + 1)).all(), page)


def run_ids(db: Session, job: Job) -> Sequence[int]:
    """The runs that share the job, oldest first."""
    return db.scalars(select(RunJob.run_id).where(RunJob.job_id == job.id).order_by(RunJob.run_id)).all()


def newer(db: Session, job: Job) -> int | None:
    """The newest job that ran this one again on the same tree."""
    query = select(Job.id).where(Job.tree_id == job.tree_id, Job.name == job.name, Job.id > job.id)
    return db.scalar(query.order_by(Job.id.desc()).limit(1))
