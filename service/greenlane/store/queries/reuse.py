"""Jobs with the same inputs, and the copying of one's results to another."""

from collections.abc import Collection, Sequence

from sqlalchemy import Select, insert, literal, select, update
from sqlalchemy.orm import Session, contains_eager

from greenlane.core.states import JobState
from greenlane.store.planner import unindexed
from greenlane.store.tables import Artifact, Block, Failure, Job, ResultSet, Split, Tree
from greenlane.store.tables import Collection as Collected

_WITH_INPUTS = select(Job).join(Tree).options(contains_eager(Job.tree)).order_by(Job.id.desc())
_RECENT = 20


def _in(repo_id: int) -> Select[Job]:
    return _WITH_INPUTS.where(Tree.repo_id == repo_id, Job.digest.is_not(None))


def with_digests(db: Session, repo_id: int, digests: Collection[str], since: float) -> Sequence[Job]:
    """Newest first: those that are under way or have ended since then, and were not themselves reused."""
    recent = Job.finished_at.is_(None) | (Job.finished_at > since)
    return db.scalars(_in(repo_id).where(Job.digest.in_(digests), Job.reused_from.is_(None), recent)).all()


def reused_on(
    db: Session, repo_id: int, tree_ids: Collection[int], digests: Collection[str]
) -> Sequence[Job]:
    query = _in(repo_id).where(Job.tree_id.in_(tree_ids), Job.digest.in_(digests))
    return db.scalars(query.where(Job.reused_from.is_not(None))).all()


def last_passes(db: Session, job: Job) -> Sequence[Job]:
    """Of that name, with any digest."""
    query = _in(job.tree.repo_id).where(
        Job.name == job.name, unindexed(Job.state) == JobState.PASSED, Job.counts
    )
    return db.scalars(query.limit(_RECENT)).all()


def trees_waiting_for(db: Session, digest: str) -> Sequence[int]:
    return db.scalars(select(Job.tree_id).where(Job.digest == digest, Job.state == JobState.WAITING)).all()


def with_failures(db: Session, job_ids: Collection[int]) -> set[int]:
    return set(db.scalars(select(Failure.job_id).where(Failure.job_id.in_(job_ids)).distinct()))


def has_failed_on_head(db: Session, job: Job) -> bool:
    """In any shard, on any tree that its pull request or branch has for this commit."""
    tree = job.tree
    query = select(Job).join(Tree).where(Tree.repo_id == tree.repo_id, Tree.head_sha == tree.head_sha)
    query = query.where(
        Tree.pull_id == tree.pull_id, Tree.kind == tree.kind, unindexed(Job.state) == JobState.FAILED
    )
    return any(each.spec.group == job.spec.group for each in db.scalars(query))


def keep_digest(db: Session, artifact_id: int, digest: str) -> None:
    db.execute(update(Artifact).where(Artifact.id == artifact_id).values(digest=digest))


def copy_results(db: Session, original: ResultSet, job: Job, now: float) -> None:
    """The copy says how its commit stands. It is no further run of its tests, so no tally counts it."""
    same = "repo_id job_group hardware asked_hardware shard shards only_waived whole reach flaky"
    copy = ResultSet(
        **{name: getattr(original, name) for name in same.split()},
        tree_id=job.tree_id,
        job_id=job.id,
        copy_of=original.id,
        on_base=job.tree.kind == "branch",
        done=True,
        created_at=now,
    )
    db.add(copy)
    db.flush()
    columns = [each for each in Block.__table__.columns if each.name not in ("id", "set_id")]
    blocks = select(literal(copy.id), *columns).where(Block.set_id == original.id).order_by(Block.id)
    db.execute(insert(Block).from_select(["set_id", *(each.name for each in columns)], blocks))


def copy_split(db: Session, group: str, from_tree: int, to_tree: int) -> None:
    """So that a shard which runs there gets the tests that it would have got beside the reused ones."""
    for table in (Split, Collected):
        columns = [each for each in table.__table__.columns if each.name != "tree_id"]
        rows = select(literal(to_tree), *columns).where(table.tree_id == from_tree, table.job_group == group)
        db.execute(insert(table).from_select(["tree_id", *(each.name for each in columns)], rows))
