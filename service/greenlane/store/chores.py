"""The list of background work. It lives in SQL, so a lost message or a killed runner only delays it."""

from collections.abc import Collection
from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy import ColumnElement, Select, and_, case, func, or_, select, update
from sqlalchemy.orm import Session

from greenlane.store.database import announce, upsert
from greenlane.store.tables import Chore


@dataclass(frozen=True)
class Claim:
    id: int
    kind: str
    subject: int
    holder: str
    failures: int


def wake(db: Session, kind: str, subject: int, at: float) -> None:
    """Has the chore run at `at` or sooner, and again if it is running now."""
    asked = db.info.setdefault("woken", {})
    if asked.get((kind, subject), float("inf")) <= at:
        return
    asked[kind, subject] = at
    sooner = case((Chore.due_at < at, Chore.due_at), else_=at)
    insert = upsert(db, Chore).values(kind=kind, subject=subject, due_at=at, held_until=0, failures=0)
    db.execute(insert.on_conflict_do_update(index_elements=["kind", "subject"], set_={"due_at": sooner}))
    announce(db, "chore")


def _ready(now: float) -> ColumnElement[bool]:
    return and_(Chore.held_until <= now, or_(Chore.due_at <= now, Chore.holder.is_not(None)))


def _of(query: Select, kinds: Collection[str] | None) -> Select:  # type: ignore[type-arg]
    return query if kinds is None else query.where(Chore.kind.in_(kinds))


def count_ready(db: Session, now: float, kinds: Collection[str] | None = None) -> int:
    return int(db.scalar(_of(select(func.count()).where(_ready(now)), kinds)) or 0)


def claim(db: Session, now: float, lease: float, kinds: Collection[str] | None = None) -> Claim | None:
    query = _of(select(Chore).where(_ready(now)), kinds)
    chore = db.scalar(query.order_by(func.coalesce(Chore.due_at, 0)).limit(1))
    if chore is None:
        return None
    chore.holder, chore.held_until, chore.due_at = uuid4().hex, now + lease, None
    return Claim(chore.id, chore.kind, chore.subject, chore.holder, chore.failures)


def renew(db: Session, held: Claim, until: float) -> None:
    db.execute(update(Chore).where(Chore.id == held.id, Chore.holder == held.holder).values(held_until=until))


def release(db: Session, held: Claim, *, again_at: float | None, pause_until: float, failed: bool) -> None:
    chore = db.scalar(select(Chore).where(Chore.id == held.id, Chore.holder == held.holder))
    if chore is None:
        return
    due = [at for at in (chore.due_at, again_at) if at is not None]
    if not due and not pause_until:
        db.delete(chore)
        return
    chore.holder, chore.held_until, chore.due_at = None, pause_until, min(due, default=None)
    chore.failures = chore.failures + 1 if failed else 0
