"""Runs, and their reports."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import bindparam, func, select, update
from sqlalchemy.orm import Session, joinedload, undefer

from greenlane.core.states import RunState
from greenlane.store.tables import Job, Run, RunJob, Tree

_IS_RUNNING = Run.state == RunState.RUNNING
_BY_SOURCE = select(Run.id).where(Run.source == bindparam("source"))
_HOLDING = select(Run).where(Run.id.in_(select(RunJob.run_id).where(RunJob.job_id.in_(bindparam("jobs")))))
_UNPUBLISHED = (
    select(Run)
    .where(~Run.published)
    .options(undefer(Run.report), joinedload(Run.tree, innerjoin=True))
    # For an inner join within an outer one, SQLite would first copy out every job there is.
    .options(joinedload(Run.links).joinedload(RunJob.job, innerjoin=False))
    .order_by(Run.id)
)
_OF_PULL = _UNPUBLISHED.where(Run.pull_id == bindparam("pull"))
_OF_TREE = _UNPUBLISHED.where(Run.tree_id == bindparam("tree"))
_UNREPORTED = select(Run).where(
    Run.pull_id == bindparam("pull"), ~Run.published, ~_IS_RUNNING, Run.report.is_(None)
)
_SET_REPORT = update(Run).where(Run.id == bindparam("run")).values(report=bindparam("text"))
_SET_PUBLISHED = _SET_REPORT.values(published=True)


def was_started(db: Session, source: str) -> bool:
    return db.scalar(_BY_SOURCE, {"source": source}) is not None


def started_by(db: Session, repo_id: int, source_prefix: str) -> Sequence[Run]:
    mine = select(Run).where(Run.repo_id == repo_id, Run.source.startswith(source_prefix, autoescape=True))
    return db.scalars(mine.options(undefer(Run.report)).order_by(Run.id)).all()


def holding(db: Session, jobs: Iterable[Job]) -> Sequence[Run]:
    return db.scalars(_HOLDING, {"jobs": [job.id for job in jobs]}).all()


def is_asked_for(db: Session, job: Job) -> bool:
    """By more than experiments."""
    return any(run.trigger != "blame" for run in holding(db, [job]))


def running_for(db: Session, pull_id: int) -> Sequence[Run]:
    return db.scalars(select(Run).where(Run.pull_id == pull_id, _IS_RUNNING).order_by(Run.id)).all()


def running_in(db: Session, repo_ids: Collection[int]) -> Sequence[Run]:
    return db.scalars(select(Run).where(Run.repo_id.in_(repo_ids), _IS_RUNNING)).all()


def running_in_merge_queue(db: Session, repo_id: int, sha: str | None = None) -> Sequence[Run]:
    query = (
        select(Run).where(Run.repo_id == repo_id, _IS_RUNNING).join(Tree).where(Tree.kind == "merge-queue")
    )
    return db.scalars(query.where(Tree.head_sha == sha) if sha else query).all()


def any_running_on(db: Session, tree_id: int) -> bool:
    return db.scalar(select(Run.id).where(Run.tree_id == tree_id, _IS_RUNNING).limit(1)) is not None


def last_on(db: Session, tree_id: int) -> int | None:
    return db.scalar(select(func.max(Run.id)).where(Run.tree_id == tree_id))


def of_commit(db: Session, repo_id: int, sha: str) -> Sequence[Run]:
    """Newest first, without experiments."""
    query = (
        select(Run).join(Tree).where(Tree.repo_id == repo_id, Tree.head_sha == sha, Run.trigger != "blame")
    )
    return db.scalars(query.order_by(Run.id.desc())).all()


def last_of_pull(db: Session, pull_id: int) -> Run | None:
    return db.scalar(select(Run).where(Run.pull_id == pull_id).order_by(Run.id.desc()).limit(1))


def last_push(db: Session, repo_id: int, branch: str) -> Run | None:
    pushes = select(Run).where(Run.repo_id == repo_id, Run.branch == branch, Run.trigger == "push")
    return db.scalar(pushes.order_by(Run.id.desc()).limit(1))


def unpublished_of_pull(db: Session, pull_id: int) -> Sequence[Run]:
    return db.scalars(_OF_PULL, {"pull": pull_id}).unique().all()


def unreported_of_pull(db: Session, pull_id: int) -> Sequence[Run]:
    """Those that have ended, and have no report yet."""
    return db.scalars(_UNREPORTED, {"pull": pull_id}).all()


def unpublished_of_tree(db: Session, tree_id: int) -> Sequence[Run]:
    return db.scalars(_OF_TREE, {"tree": tree_id}).unique().all()


def keep_reports(db: Session, reports: Mapping[int, str], *, published: bool) -> None:
    if reports:
        rows = [{"run": run_id, "text": report} for run_id, report in reports.items()]
        db.connection().execute(_SET_PUBLISHED if published else _SET_REPORT, rows)


def asking_for(db: Session, tree_id: int, job_name: str) -> list[tuple[Run, int]]:
    """The runs on a tree that have a job of this name, each with that job's id."""
    query = select(Run, Job.id).join(RunJob, RunJob.run_id == Run.id).join(Job, Job.id == RunJob.job_id)
    return [
        (run, job_id) for run, job_id in db.execute(query.where(Job.tree_id == tree_id, Job.name == job_name))
    ]
