"""The metrics of jobs, and the regressions that were accepted."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload, undefer

from greenlane.core import shards
from greenlane.core.metrics import readings
from greenlane.core.metrics.findings import Finding, Result
from greenlane.core.metrics.plan import Plan
from greenlane.store.planner import unindexed
from greenlane.store.tables import Acceptance, Job, Measurement, Pull, Tree

_COMMITS_WITH_LEVELS = 20
_NEWEST = 5000
_CONCLUDED = (
    select(Measurement).join(Tree, Tree.id == Measurement.tree_id).where(Measurement.result.is_not(None))
)


def plan_of(db: Session, attempt_id: int) -> Plan | None:
    stored = db.scalar(select(Measurement.plan).where(Measurement.attempt_id == attempt_id))
    return None if stored is None else Plan(**stored)


def results_of(db: Session, jobs: Sequence[Job]) -> dict[int, Result]:
    """By the job's id."""
    measured = {job.id: job.attempt_id for job in jobs if job.has_metrics and job.attempt_id}
    if not measured:
        return {}
    query = select(Measurement.attempt_id, Measurement.result).where(
        Measurement.attempt_id.in_(measured.values())
    )
    found = {attempt: Result(**result) for attempt, result in db.execute(query) if result is not None}
    return {job_id: found[attempt] for job_id, attempt in measured.items() if attempt in found}


def on_commits(
    db: Session, job: Job, hardware: str, shas: Sequence[str]
) -> dict[str, dict[readings.Key, float]]:
    """What the job last recorded on each of these commits of a branch, where all its shards did."""
    query = _CONCLUDED.add_columns(Tree.head_sha).where(
        Tree.repo_id == job.tree.repo_id,
        Tree.head_sha.in_(shas),
        Tree.kind == "branch",
        unindexed(Measurement.job_group) == job.spec.group,
        Measurement.hardware == hardware,
    )
    query = query.options(undefer(Measurement.readings), joinedload(Measurement.job))
    newest: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for each, sha in db.execute(query.order_by(Measurement.attempt_id)):
        newest[sha][each.job.name] = each
    return {
        sha: readings.loaded([line for each in rows.values() for line in each.readings])
        for sha, rows in newest.items()
        if shards.are_all(each.job.spec for each in rows.values())
    }


def on_head(db: Session, job: Job) -> list[Finding]:
    """What earlier runs of the job found on its pull request's commit, oldest first."""
    query = _CONCLUDED.where(
        Tree.repo_id == job.tree.repo_id,
        Tree.head_sha == job.tree.head_sha,
        Tree.pull_id == job.tree.pull_id,
        Tree.kind == job.tree.kind,
        unindexed(Measurement.job_group) == job.spec.group,
    )
    results = db.scalars(query.with_only_columns(Measurement.result).order_by(Measurement.attempt_id))
    return [each for result in results for each in Result(**result or {}).findings]


class Accepted(NamedTuple):
    finding: Finding
    sha: str
    pull_id: int | None
    pull_number: int | None


def accepted(db: Session, job: Job) -> list[Accepted]:
    """For jobs of its name: its pull request's, or without one, all of the repository's. Newest first."""
    query = select(Acceptance.findings, Tree.head_sha, Pull.id, Pull.number).select_from(Acceptance)
    query = query.join(Tree, Tree.id == Acceptance.tree_id).outerjoin(Pull, Pull.id == Acceptance.pull_id)
    query = query.where(unindexed(Tree.repo_id) == job.tree.repo_id, Acceptance.job_group == job.spec.group)
    if job.tree.pull_id:
        query = query.where(Acceptance.pull_id == job.tree.pull_id)
    rows = db.execute(query.order_by(Acceptance.id.desc()))
    return [
        Accepted(Finding(**each), sha, pull_id, number)
        for findings, sha, pull_id, number in rows
        for each in findings
    ]


def along(db: Session, job: Job, hardware: str, shas: Sequence[str]) -> Iterator[tuple[str, list[Result]]]:
    """Those of these commits of a branch on which the job was concluded, in order, with each shard's last result."""
    query = _CONCLUDED.join(Job, Job.id == Measurement.job_id).where(
        unindexed(Tree.repo_id) == job.tree.repo_id,
        Tree.kind == "branch",
        Measurement.job_group == job.spec.group,
        Measurement.hardware == hardware,
    )
    rows = query.with_only_columns(Tree.head_sha, Job.name, Measurement.attempt_id)
    attempts: dict[str, dict[str, int]] = defaultdict(dict)
    for sha, name, attempt_id in db.execute(rows.order_by(Measurement.attempt_id.desc()).limit(_NEWEST)):
        attempts[sha].setdefault(name, attempt_id)
    for sha in islice(filter(attempts.__contains__, shas), _COMMITS_WITH_LEVELS):
        results = select(Measurement.result).where(Measurement.attempt_id.in_(attempts[sha].values()))
        yield sha, [Result(**each or {}) for each in db.scalars(results)]


def queued_as(db: Session, repo_id: int, shas: Collection[str]) -> Sequence[str]:
    """The merge queue's branches for these commits."""
    query = select(Tree.branch).where(Tree.repo_id == repo_id, Tree.head_sha.in_(shas))
    return db.scalars(query.where(Tree.kind == "merge-queue")).all()
