"""How tests have done on a base branch's earlier commits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from sqlalchemy import select
from sqlalchemy.orm import Session

from greenlane.core.blame.evidence import Record
from greenlane.core.options import Count, TestKey
from greenlane.core.pipeline import JobSpec
from greenlane.core.results import CODES
from greenlane.store.planner import unindexed
from greenlane.store.queries import branches, catalog, trees
from greenlane.store.queries.catalog import Place
from greenlane.store.tables import Block, Job, ResultSet, Tree, packing

MAX_COMMITS = 50
_PASSED, _FLAKY, _FAILED = CODES["passed"], CODES["flaky"], CODES["failed"]


def of_tests(
    db: Session, tree: Tree, spec: JobSpec, keys: Sequence[TestKey], hardware: str | None = None
) -> dict[TestKey, Record]:
    """In whole jobs that asked for the same hardware and got that kind, before the tree's base commit."""
    branch = branches.as_base(db, tree.repo_id, tree.base_branch)
    if branch is None:
        return {}
    base = trees.of_branch(db, tree.repo_id, tree.base_sha)
    start = branch.trees.index(base.id) + 1 if base and base.id in branch.trees else 0
    ages = {tree_id: age for age, tree_id in enumerate(branch.trees[start : start + MAX_COMMITS])}
    query = select(ResultSet.tree_id, Block.outcomes).join(Block).join(Job, Job.id == ResultSet.job_id)
    query = query.where(ResultSet.tree_id.in_(ages), ResultSet.done, Job.counts)
    query = query.where(ResultSet.copy_of.is_(None))
    query = query.where(ResultSet.asked_hardware == spec.asked_hardware).order_by(Block.id.desc())
    query = query.where(ResultSet.hardware.in_((hardware, "unknown"))) if hardware else query
    records = {}
    for key, place in places(db, tree.repo_id, spec.group, keys):
        blocks = db.execute(query.where(unindexed(Block.chunk_id) == place.chunk.id))
        rows = sorted(blocks, key=lambda row: ages[row[0]])
        every = b"".join(packing.unpack_outcomes(row[1])[place.slot : place.slot + 1] for row in rows)
        codes = [code for code in every if code in (_PASSED, _FLAKY, _FAILED)]
        flakes = codes.count(_FLAKY)
        in_a_row = len(list(takewhile(_PASSED.__eq__, codes)))
        records[key] = Record(Count(codes.count(_PASSED) + flakes, flakes), in_a_row)
    return records


def places(db: Session, repo_id: int, group: str, keys: Sequence[TestKey]) -> Iterator[tuple[TestKey, Place]]:
    ids: dict[tuple[int, str], set[str]] = defaultdict(set)
    for key in keys:
        ids[key.step, key.invocation].add(key.id)
    for chunk in catalog.chunks_of(db, repo_id, [group]):
        process = chunk.suite.step, chunk.suite.invocation
        for place, name in catalog.search(db, [chunk], ids[process].__contains__) if ids[process] else ():
            ids[process].remove(name)
            yield TestKey(*process, name), place
