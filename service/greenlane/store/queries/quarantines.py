"""Quarantines, and what a branch has shown of their tests."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, select
from sqlalchemy.orm import Session, contains_eager

from greenlane.core.options import TestKey
from greenlane.core.parts import Failed
from greenlane.core.quarantine import MOST_PASSES, Cover, Place
from greenlane.core.results import CODES
from greenlane.core.states import JobState
from greenlane.store.planner import unindexed
from greenlane.store.queries import branches, records
from greenlane.store.tables import Block, Failure, Job, Quarantine, ResultSet, Tree, packing

_MOST_FAILURES = 1000
_MOST_EXPERIMENTS = 20
_COMMITS = 10 * MOST_PASSES
_RAN = CODES["passed"], CODES["failed"], CODES["flaky"]
_UNENDED = (
    select(Quarantine)
    .where(Quarantine.repo_id == bindparam("repo"), Quarantine.ended_at.is_(None))
    .order_by(Quarantine.id)
)


class PastResult(NamedTuple):
    passed: bool
    is_whole: bool
    """It is of a whole job, and not of an experiment or of chosen tests."""
    at: float


def unended(db: Session, repo_id: int) -> Sequence[Quarantine]:
    """Some may have expired a moment ago."""
    return db.scalars(_UNENDED, {"repo": repo_id}).all()


def of_test(db: Session, repo_id: int, branch: str, test: str) -> Sequence[Quarantine]:
    """Newest first, also those that have ended."""
    its = Quarantine.repo_id == repo_id, Quarantine.branch == branch, Quarantine.test == test
    return db.scalars(select(Quarantine).where(*its).order_by(Quarantine.id.desc())).all()


def covering(db: Session, job: Job, now: float) -> list[Cover]:
    """A job that may fail needs no excuse, and an experiment gets none."""
    if job.may_fail or job.options.get("probe") or job.tree.kind not in ("pull", "merge-queue", "branch"):
        return []
    return [
        Cover(
            each.id,
            TestKey(place["step"], place["invocation"], each.test),
            Failed(each.signature, place["parts"]),
            each.is_automatic,
            place["statuses"],
        )
        for each in unended(db, job.tree.repo_id)
        if each.branch == branches.name_of(job.tree.base_branch) and now < each.expires_at
        for place in each.places
        if place["group"] == job.spec.group
    ]


def _against(repo_id: int, branch: str, since: float) -> ColumnElement[bool]:
    names = Tree.base_branch.in_((branch, f"origin/{branch}"))
    return (Tree.repo_id == repo_id) & names & (Job.created_at > since)


def failures(db: Session, repo_id: int, branch: str, test: str, since: float) -> Sequence[Failure]:
    """Newest first: on the branch, and on the pull requests against it."""
    return _failures(db, _against(repo_id, branch, since) & (Failure.node_id == test))


def flakes(db: Session, repo_id: int, branch: str, since: float) -> Sequence[Failure]:
    """Newest first, of whole jobs on the branch itself."""
    own = (Tree.kind == "branch") & Job.counts & ~Job.may_fail & Failure.node_id.is_not(None)
    return _failures(db, _against(repo_id, branch, since) & own & (Failure.blame == "flaky"))


def _failures(db: Session, wanted: ColumnElement[bool]) -> Sequence[Failure]:
    query = select(Failure).join(Job, Job.id == Failure.job_id).join(Tree).where(wanted)
    query = query.options(contains_eager(Failure.job).contains_eager(Job.tree))
    return db.scalars(query.order_by(Failure.id.desc()).limit(_MOST_FAILURES)).all()


def experiments_for(db: Session, repo_id: int, asked: Sequence[Job]) -> list[Job]:
    """Newest first: those on the base commits of these pull requests' jobs, and for the same jobs."""
    wanted = {(job.tree.base_sha, job.spec.group) for job in asked}
    query = select(Job).join(Tree).where(Tree.repo_id == repo_id, Tree.kind == "branch", ~Job.counts)
    query = query.where(Tree.head_sha.in_({sha for sha, _ in wanted}))
    query = query.where(unindexed(Job.state).in_((JobState.PASSED, JobState.FAILED)))
    ended = db.scalars(query.order_by(Job.id.desc()))
    found = [
        job for job in ended if job.options.get("probe") and (job.tree.head_sha, job.spec.group) in wanted
    ]
    return found[:_MOST_EXPERIMENTS]


def results(db: Session, repo_id: int, branch: str, test: str, place: Place) -> list[PastResult]:
    """Those of the newest commit first. A pass that was reused is no further run."""
    line = branches.named(db, repo_id, branch)
    key = TestKey(place.step, place.invocation, test)
    found = next((each for _, each in records.places(db, repo_id, place.group, [key])), None)
    if line is None or found is None:
        return []
    ages = {tree_id: age for age, tree_id in enumerate(line.trees[:_COMMITS])}
    query = select(ResultSet.tree_id, ResultSet.created_at, Job.counts, Block.outcomes).join(Block)
    query = query.join(Job, Job.id == ResultSet.job_id).where(unindexed(Block.chunk_id) == found.chunk.id)
    query = query.where(ResultSet.tree_id.in_(ages), ResultSet.done, ResultSet.copy_of.is_(None))
    rows = sorted(db.execute(query), key=lambda row: (ages[row.tree_id], -row.created_at))
    return [
        PastResult(code == CODES["passed"], is_whole, at)
        for _, at, is_whole, packed in rows
        for code in packing.unpack_outcomes(packed)[found.slot : found.slot + 1]
        if code in _RAN
    ]
