"""The names of tests, and the ids that they are given."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from greenlane.core.results import ProcessKey
from greenlane.store.tables import Block, Chunk, Suite, packing
from greenlane.store.tables.packing import CHUNK_SIZE


class Place(NamedTuple):
    chunk: Chunk
    slot: int

    @property
    def test_id(self) -> int:
        return (self.chunk.first_test_id or 0) + self.slot


def suites(db: Session, repo_id: int, group: str) -> dict[ProcessKey, Suite]:
    found = db.scalars(select(Suite).where(Suite.repo_id == repo_id, Suite.job_group == group))
    return {(suite.step, suite.invocation): suite for suite in found}


def chunks_of_suite(db: Session, suite_id: int) -> list[tuple[int, int, int, int]]:
    """Each one's id, first test's id, size and capacity, oldest first."""
    query = select(Chunk.id, Chunk.first_test_id, Chunk.size, Chunk.capacity).where(
        Chunk.suite_id == suite_id
    )
    return [
        (chunk, first or 0, size, most) for chunk, first, size, most in db.execute(query.order_by(Chunk.id))
    ]


def chunks_of(db: Session, repo_id: int, groups: Collection[str] | None = None) -> Sequence[Chunk]:
    """By job, then in the order that their tests were first seen."""
    query = (
        select(Chunk)
        .join(Suite)
        .where(Suite.repo_id == repo_id)
        .order_by(Suite.job_group, Chunk.first_test_id)
    )
    return db.scalars(query if groups is None else query.where(Suite.job_group.in_(groups))).all()


def names(db: Session, chunk_id: int) -> list[str]:
    return packing.unpack_texts(db.scalars(select(Chunk.names).where(Chunk.id == chunk_id)).one())


def extend(db: Session, chunk_id: int, more: Sequence[str]) -> None:
    known = names(db, chunk_id)
    newest = db.scalar(select(func.max(Block.id)).where(Block.chunk_id == chunk_id)) or 0
    every, growth = [*known, *more], [*_growth(db, chunk_id), [len(known), newest]]
    values = {"names": packing.pack_texts(every), "size": len(every), "growth": growth}
    db.execute(update(Chunk).where(Chunk.id == chunk_id).values(values))


def last_block_before(db: Session, place: Place) -> int:
    """No block up to this id has a result of the test."""
    return max((block for first, block in _growth(db, place.chunk.id) if first <= place.slot), default=0)


def _growth(db: Session, chunk_id: int) -> list[list[int]]:
    return db.scalar(select(Chunk.growth).where(Chunk.id == chunk_id)) or []


def add_chunk(db: Session, suite_id: int, first_names: Sequence[str]) -> tuple[int, int]:
    """Returns its id and its first test's."""
    chunk = Chunk(
        suite_id=suite_id, size=len(first_names), capacity=CHUNK_SIZE, names=packing.pack_texts(first_names)
    )
    db.add(chunk)
    db.flush()
    chunk.first_test_id = first = (chunk.id - 1) * CHUNK_SIZE + 1
    return chunk.id, first


def find(db: Session, test_id: int) -> Place | None:
    before = select(Chunk).where(Chunk.first_test_id <= test_id).order_by(Chunk.first_test_id.desc())
    chunk = db.scalar(before.limit(1))
    slot = test_id - (chunk.first_test_id or 0) if chunk else 0
    return Place(chunk, slot) if chunk and slot < chunk.size else None


def search(
    db: Session, chunks: Iterable[Chunk], fits: Callable[[str], object]
) -> Iterator[tuple[Place, str]]:
    for chunk in chunks:
        yield from ((Place(chunk, slot), name) for slot, name in enumerate(names(db, chunk.id)) if fits(name))


def groups_with(db: Session, repo_id: int, groups: Collection[str], id_prefix: str) -> set[str]:
    found: set[str] = set()
    for chunk in chunks_of(db, repo_id, groups):
        if chunk.suite.job_group not in found and any(
            name.startswith(id_prefix) for name in names(db, chunk.id)
        ):
            found.add(chunk.suite.job_group)
    return found
