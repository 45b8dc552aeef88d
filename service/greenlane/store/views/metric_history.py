"""A job's metrics along a branch, with the steps that were found in them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from greenlane.core.metrics import readings, steps
from greenlane.core.metrics.findings import Finding, Result
from greenlane.store.planner import unindexed
from greenlane.store.queries.branches import name_of
from greenlane.store.tables import Failure, Measurement, Search, Tree

MAX_RUNS = 60

Name = tuple[str, str]
"""A metric's name, and its test."""


class Step(NamedTuple):
    finding: Finding
    culprit: str | None


@dataclass
class Commit:
    sha: str
    values: dict[Name, float] = field(default_factory=dict)
    steps: dict[Name, Step] = field(default_factory=dict)


def hardware_of(db: Session, attempt_id: int | None) -> str | None:
    return db.scalar(select(Measurement.hardware).where(Measurement.attempt_id == attempt_id))


def along(
    db: Session, repo_id: int, branch: str, group: str, hardware: str, tests: Collection[str]
) -> list[Commit]:
    """For these tests or benchmarks, in the order that the commits came."""
    query = select(Tree.head_sha, Measurement.job_id, Measurement.readings, Measurement.result).join(Tree)
    query = query.where(
        unindexed(Tree.repo_id) == repo_id, Tree.kind == "branch", Measurement.result.is_not(None)
    )
    query = query.where(Tree.branch.in_({branch, name_of(branch)}))
    query = query.where(Measurement.job_group == group, Measurement.hardware == hardware)
    newest_first = query.order_by(Measurement.tree_id.desc(), Measurement.attempt_id.desc()).limit(MAX_RUNS)
    commits: dict[str, Commit] = {}
    for sha, job_id, values, result in db.execute(newest_first):
        commit = commits.setdefault(sha, Commit(sha))
        for key, value in readings.loaded(values).items():
            if key.test in tests:
                commit.values.setdefault(key[:2], value)
        compared = [each for each in (result or {}).get("findings", ()) if each.get("seen_on") == sha]
        for each in Result(findings=compared).findings:
            if each.key.test in tests and steps.is_step(each, sha):
                culprit = select(Search.culprit).join(Failure, Failure.search_id == Search.id)
                culprit = culprit.where(Failure.job_id == job_id, Failure.invocation == each.place)
                commit.steps.setdefault(each.key[:2], Step(each, db.scalar(culprit)))
    return list(reversed(commits.values()))
