"""Searches for culprits, and the failures that each answers for."""

from collections.abc import Collection, Sequence

from sqlalchemy import Text, cast, func, select, update
from sqlalchemy.orm import Session

from greenlane.core.states import JobState
from greenlane.store.planner import unindexed
from greenlane.store.queries.branches import name_of
from greenlane.store.tables import Failure, Job, Pull, Search, Tree

_HAS_VERDICT = Job.counts & unindexed(Job.state).in_((JobState.PASSED, JobState.FAILED))
_AT_ONCE = 500
_RECENT_TREES = 200

ByFailure = dict[tuple[str | None, str], int]
"""Searches' ids, by test and signature."""


def running(db: Session, repo_ids: Collection[int]) -> Sequence[Search]:
    query = select(Search).where(Search.repo_id.in_(repo_ids), Search.state == "running")
    return db.scalars(query.order_by(Search.id)).all()


def unannounced(db: Session, repo_id: int) -> Sequence[Search]:
    query = select(Search).where(Search.repo_id == repo_id, Search.state != "running", ~Search.announced)
    return db.scalars(query.order_by(Search.id)).all()


def of_cause(db: Session, repo_id: int, group: str, signature: str) -> Sequence[Search]:
    """Newest first."""
    query = select(Search).where(Search.repo_id == repo_id, Search.signature == signature)
    return db.scalars(query.where(Search.job_group == group).order_by(Search.id.desc())).all()


def automatic_on(db: Session, tree_id: int) -> Sequence[Search]:
    """Those that one commit's failures started. They share a budget."""
    return db.scalars(select(Search).where(Search.tree_id == tree_id, Search.started_by.is_(None))).all()


def culprits_among(db: Session, repo_id: int, shas: Sequence[str]) -> set[str | None]:
    return set(db.scalars(select(Search.culprit).where(Search.repo_id == repo_id, Search.culprit.in_(shas))))


def blaming(db: Session, repo_id: int, pull_number: int) -> Sequence[Search]:
    query = select(Search).where(Search.repo_id == repo_id, Search.pull_number == pull_number)
    return db.scalars(query.order_by(Search.id)).all()


def asked_since(db: Session, repo_id: int, at: float) -> Sequence[Search]:
    query = select(Search).where(Search.repo_id == repo_id, Search.started_by.is_not(None))
    return db.scalars(query.where(Search.created_at >= at).order_by(Search.id)).all()


def listed_in(db: Session, repo_id: int, reply_key: str) -> list[Search]:
    query = select(Search).where(Search.repo_id == repo_id, cast(Search.replies, Text).contains(reply_key))
    return [each for each in db.scalars(query.order_by(Search.id)) if reply_key in each.replies]


def link(db: Session, failure_ids: Sequence[int], search_id: int | None) -> None:
    for start in range(0, len(failure_ids), _AT_ONCE):
        some = failure_ids[start : start + _AT_ONCE]
        db.execute(update(Failure).where(Failure.id.in_(some)).values(search_id=search_id))


def failures_of(db: Session, search_id: int) -> Sequence[Failure]:
    return db.scalars(select(Failure).where(Failure.search_id == search_id).order_by(Failure.id)).all()


def tests_of(db: Session, search_id: int) -> Sequence[str | None]:
    return db.scalars(select(Failure.node_id).where(Failure.search_id == search_id).distinct()).all()


def of_failures(db: Session, failure_ids: Sequence[int]) -> Sequence[Search]:
    ids = select(Failure.search_id).where(Failure.id.in_(failure_ids))
    return (
        db.scalars(select(Search).where(Search.id.in_(ids)).order_by(Search.id)).all() if failure_ids else []
    )


def trees_of(db: Session, search_id: int) -> Sequence[Tree]:
    """Those with a failure that it answers for."""
    ids = select(Job.tree_id).join(Failure, Failure.job_id == Job.id).where(Failure.search_id == search_id)
    return db.scalars(select(Tree).where(Tree.id.in_(ids))).all()


def on_branch(db: Session, repo_id: int, branch: str, group: str) -> ByFailure:
    """The searches for the failures in the branch's newest verdict of a job."""
    return _of_jobs(db, [job.id for job in newest_verdicts(db, repo_id, branch, group)])


def on_the_base(db: Session, job: Job) -> ByFailure:
    """The searches for the failures that a pull request's job may have from its base."""
    tree, group = job.tree, job.spec.group
    if (
        db.scalar(select(Search.id).where(Search.repo_id == tree.repo_id, Search.job_group == group).limit(1))
        is None
    ):
        return {}
    own = verdicts_on(db, tree.repo_id, [tree.base_sha], group).get(tree.base_sha, [])
    newest = on_branch(db, tree.repo_id, name_of(tree.base_branch), group)
    return newest | _of_jobs(db, [each.id for each in own])


def newest_verdicts(db: Session, repo_id: int, branch: str, group: str | None = None) -> list[Job]:
    """The last job of each name that passed or failed, among the branch's recent commits."""
    recent = select(Tree.id).where(
        unindexed(Tree.repo_id) == repo_id, Tree.kind == "branch", Tree.branch == branch
    )
    ended = select(Job.name, Job.tree_id, func.max(Job.id)).where(_HAS_VERDICT)
    ended = ended.where(Job.tree_id.in_(recent.order_by(Tree.id.desc()).limit(_RECENT_TREES)))
    if group is not None:
        ended = ended.where(Job.name.startswith(group, autoescape=True))
    rows = db.execute(ended.group_by(Job.name, Job.tree_id).order_by(Job.tree_id))
    newest = {name: job_id for name, _, job_id in rows}
    jobs = db.scalars(select(Job).where(Job.id.in_(newest.values())).order_by(Job.id))
    return [job for job in jobs if group in (None, job.spec.group)]


def verdicts_on(db: Session, repo_id: int, shas: Sequence[str], group: str) -> dict[str, list[Job]]:
    """For each of these commits of a branch, the last job of each of the group's names that passed or failed."""
    query = select(Tree.head_sha, Job).join(Tree).where(Tree.repo_id == repo_id, Tree.head_sha.in_(shas))
    query = query.where(Tree.kind == "branch", _HAS_VERDICT)
    found: dict[str, dict[str, Job]] = {}
    for sha, job in db.execute(query.where(Job.name.startswith(group, autoescape=True)).order_by(Job.id)):
        if job.spec.group == group:
            found.setdefault(sha, {})[job.name] = job
    return {sha: list(jobs.values()) for sha, jobs in found.items()}


def last_passed_sha(db: Session, job: Job, branch: str) -> str | None:
    """Where a job of this name last passed on the branch, which may no longer hold that commit."""
    passed = select(Job.id).where(Job.tree_id == Tree.id, Job.name == job.name, Job.counts)
    passed = passed.where(unindexed(Job.state) == JobState.PASSED)
    query = select(Tree.head_sha).where(unindexed(Tree.repo_id) == job.tree.repo_id, Tree.kind == "branch")
    query = query.where(Tree.branch == branch, passed.exists())
    return db.scalar(query.order_by(Tree.id.desc()).limit(1))


def open_pulls_meeting(db: Session, search: Search) -> Sequence[int]:
    """Those whose head has this failure, and is not to blame for it."""
    query = (
        select(Pull.id).join(Tree, Tree.pull_id == Pull.id).join(Job).join(Failure, Failure.job_id == Job.id)
    )
    query = query.where(Pull.repo_id == search.repo_id, Pull.open, Tree.head_sha == Pull.head_sha)
    return db.scalars(
        query.where(Failure.blame == "base", Failure.signature == search.signature).distinct()
    ).all()


def tree_of(db: Session, repo_id: int, sha: str) -> Tree | None:
    return db.scalar(select(Tree).where(Tree.repo_id == repo_id, Tree.head_sha == sha, Tree.kind == "search"))


def _of_jobs(db: Session, job_ids: Sequence[int]) -> ByFailure:
    query = select(Failure.node_id, Failure.signature, Failure.search_id)
    rows = db.execute(query.where(Failure.job_id.in_(job_ids), Failure.search_id.is_not(None)))
    return {(test, signature): search_id for test, signature, search_id in rows if search_id}
